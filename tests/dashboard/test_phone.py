"""Every page at 320 px, with long names everywhere."""

from urllib.parse import urlencode

from playwright.sync_api import expect

from queuety_pg import Queuety
from queuety_pg.dashboard import create_dashboard
from tests.apps.dashboard import finish
from tests.apps.staged import StagedJob

NAME = "W" * 200
# Text that is outside the window or its card, cut off at the side, or squeezed into a thin column.
UNREADABLE = """() => [...document.querySelectorAll(".top *, main *")].filter((each) => {
    const box = each.getBoundingClientRect();
    const text = [...each.childNodes].filter((node) => node.nodeType === Node.TEXT_NODE)
        .map((node) => node.data.trim()).join("");
    if (!text || each.closest(".unseen, svg, textarea")) return false;
    if (!each.checkVisibility()) return each.matches("nav a");
    const edge = each.closest(".card")?.getBoundingClientRect().right ?? innerWidth;
    const isCut = each.scrollWidth > each.clientWidth + 1 && !each.matches(".payload");
    const isSqueezed = text.includes("W".repeat(100)) && box.width < 130;
    return box.left < 0 || box.right > edge + 1 || isCut || isSqueezed;
}).map((each) => each.outerHTML.replace(/W{9,}/g, "W…").slice(0, 150))"""


def test_navigation_names_and_errors_are_readable_on_every_page(app, db, page):
    keys = {"order_key": NAME, "concurrency_group": NAME, "concurrency_limit": 1}
    [buried] = finish(app, db, 1, NAME, NAME, (NAME, NAME), payload={NAME: NAME}, **keys)
    blocked = app.dispatch(NAME, queue=NAME, rate_key=NAME, rate_limit=(1, 60), **keys)
    app.create_batch([{"handler": NAME, "queue": NAME}], name=NAME).dispatch()
    app.set_budget(1, queue=NAME)
    app.set_rate_limit((1, 60), key=NAME)
    app.pause(NAME)
    db.execute(
        "SELECT queuety_add_schedule(%s, jsonb_build_object('handler', %s::text), every => '1 h')",
        *(NAME, NAME),
    )
    staged = StagedJob(app, db)
    staged.step(NAME, {NAME: NAME})
    staged.receive("answer", NAME)
    staged.suspend("answer")

    routes = create_dashboard(Queuety(), authorize=bool).routes
    paths = [route.path for route in routes if "GET" in getattr(route, "methods", ())]
    paths = [path.format(id=buried) for path in paths] + [
        f"/jobs/{blocked}",
        f"/jobs/{staged.id}",
        "/jobs?" + urlencode({"queue": NAME, "error": NAME}),
        "/jobs?" + urlencode({"status": NAME}),
        "/buried?" + urlencode({"queue": NAME}),
        "/limits/edit?" + urlencode({"kind": "key", "name": NAME}),
        "/?" + urlencode({"period": NAME}),
    ]
    page.set_viewport_size({"width": 320, "height": 640})
    faults = {}
    for path in paths:
        assert page.goto(path).status in ((200, 400) if NAME in path else (200,)), path
        page.evaluate("document.querySelectorAll('details').forEach((each) => each.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 320, path
        if found := page.evaluate(UNREADABLE):
            faults[path.replace(NAME, "W…")] = found
        print(path[:30], found)
    assert not faults


def test_a_refused_search_is_on_the_first_screen_and_the_button_follows_every_field(page):
    page.set_viewport_size({"width": 320, "height": 568})
    page.goto("/jobs?payload=%7B")
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    button = page.get_by_role("button", name="Filter").bounding_box()
    assert button["y"] > page.locator("[name=failed]").bounding_box()["y"]


def test_on_a_wide_screen_too_each_reason_has_a_line_of_its_own(app, page):
    job_id = app.dispatch("send", delay=600)
    app.pause("default")
    page.goto(f"/jobs/{job_id}")
    lefts = [reason.bounding_box()["x"] for reason in page.locator("#reasons li").all()]
    assert len(lefts) > 1 and len(set(lefts)) == 1
