"""The Limits page: what blocks jobs, who floods, the search, and changes."""

import html
import re

import pytest

from tests.apps.dashboard import PREFIX, Visitor, text_of
from tests.support.database import SqlWorker
from tests.support.figures import dispatch_for_tenants, spread_out
from tests.support.waiting import until


@pytest.fixture
def visitor(app):
    return Visitor(app)


def listed(visitor, path="/limits"):
    items = re.findall(r'<li id="limit-[^>]*>(.*?)</li>', visitor.html(path), re.S)
    return [re.sub(r" ?, the oldest due (just now|.*? ago)", "", text_of(item)) for item in items]


def submit(visitor, path, label, **typed):
    url, fields = visitor.form(path, label)
    return visitor.http.post(url, data=fields | typed)


def test_limits_show_their_current_use(app, db, visitor):
    app.set_budget(10, queue="default")
    grouped = {"concurrency_group": "imports", "concurrency_limit": 2, "cost_units": 3}
    app.batch([{"handler": "load", **grouped}] * 2)
    app.batch([{"handler": "call", "rate_limit": (5, 60), "rate_key": "the api"}] * 3)
    SqlWorker(db, ["call"]).claim(1)
    db.pass_time(40)
    SqlWorker(db, ["load", "call"]).claim(10)

    assert listed(visitor) == [
        "imports Concurrency 2 of 2 Change",
        "default Queue budget 9 of 10 Change",
        "the api Rate, in 1 min 3 of 5 Change",
    ]
    db.pass_time(21)
    assert "in 1 min 2 of 5" in visitor.read("/")


@pytest.mark.parametrize(("tenants", "jobs_each"), [(400, 1), (400, 2), (1500, 1)])
def test_spent_windows_come_before_any_number_of_full_groups(app, db, visitor, tenants, jobs_each):
    dispatch_for_tenants(db, tenants, jobs_each)
    windows = [
        {"handler": "export", "rate_key": f"api{n}", "rate_limit": (2, 3600)} for n in range(10)
    ]
    app.batch(windows * 5)
    worker = SqlWorker(db, ["export"], concurrency=2000)
    while len(worker.claims) < tenants + 20:
        until(lambda: worker.claim(300))

    for number, item in enumerate(listed(visitor)[:10]):
        words = rf"api{number} blocks jobs Rate, in 1 h · 3\+? waiting · opens in .* 2 of 2 Change"
        assert re.fullmatch(words, item)
    assert [item[:3] for item in listed(visitor, "/")] == ["api"] * 5
    if tenants == 400:
        assert f"{10 if jobs_each == 1 else 410} of 410 block jobs" in visitor.read("/limits")


@pytest.mark.parametrize("owner", ["queue", "group"])
def test_a_budget_that_blocks_a_costly_job_does_not_look_free(app, db, visitor, owner):
    app.set_budget(10, **{owner: "default"})
    app.set_budget(1, queue="idle")
    app.dispatch("h", concurrency_group="default", cost_units=3)
    app.dispatch("h", concurrency_group="default", cost_units=8)
    assert len(SqlWorker(db, ["h"]).claim(5)) == 1

    assert listed(visitor)[0] == (
        f"default blocks jobs {owner.title()} budget · 1 waiting"
        " · a job needs 8 units 3 of 10 Change"
    )


def test_among_very_many_groups_the_flood_the_parked_and_any_name_are_found(app, db, visitor):
    spread_out(db, "job")
    app.batch([{"handler": "call", "rate_key": "api", "rate_limit": (1, 3600)}] * 2)
    worker = SqlWorker(db, ["call"])
    worker.complete(*worker.claim(5))
    dispatch_for_tenants(db, 15_000)
    app.batch([{"handler": "export", "concurrency_group": "flood"}] * 3500)
    app.batch([{"handler": "export", "concurrency_group": "busy"}] * 200)

    assert listed(visitor)[0].startswith("api blocks jobs")
    flood, busy, *_ = listed(visitor, "/limits?order=waiting")
    waiting = re.match(r"flood Group without a limit · ~([\d,]+) waiting", flood)[1]
    assert int(waiting.replace(",", "")) == pytest.approx(3500, rel=0.1)
    assert busy.startswith("busy Group without a limit · 200+ waiting")
    assert "too many groups and keys to read them all" in visitor.read("/limits")
    for name in ("tenant:7", "tenant:5001", "tenant:14999"):
        assert listed(visitor, f"/limits?search=+{name}")[0].startswith(f"{name} Concurrency · 1")
    assert "No limit was found for “nobody”" in visitor.read("/limits?search=nobody")


def test_a_search_for_a_budget_does_not_pass_off_some_of_its_jobs_as_all(app, db, visitor):
    app.set_budget(5, queue="default")
    dispatch_for_tenants(db, 700)
    [budget] = listed(visitor, "/limits?search=defa")
    assert re.match(r"default Queue budget · (700|\d+\+) waiting", budget)


def test_limits_are_paged_and_searched_by_a_part_of_their_name(app, db, visitor):
    dispatch_for_tenants(db, 60)
    app.set_rate_limit((5, 1), handler="Tenant:5 report")
    names = [item.split()[0] for item in listed(visitor)]
    names += [item.split()[0] for item in listed(visitor, visitor.follow("/limits", "Next"))]
    assert len(set(names)) == len(names) == 61
    found = listed(visitor, "/limits?search=tenant:5")
    assert len(found) == 12 and found[0].startswith("tenant:5 Concurrency")


@pytest.mark.parametrize(
    ("kind", "title", "window"),
    [
        ("group", "concurrency limit of group", ""),
        ("key", "rate limit of key", " in 1 min 30 s"),
        ("handler", "rate limit of handler", " in 1 min 30 s"),
        ("group+budget", "budget of group", ""),
        ("queue+budget", "budget of queue", ""),
    ],
)
def test_each_kind_is_set_changed_and_removed(visitor, kind, title, window):
    path, limit = f"/limits/edit?kind={kind}&name=a+%26+%3Cb%3E", f"the {title} a & <b>"
    assert f'data-confirm="Set {limit}?' in html.unescape(visitor.html(path))
    for allowed in (3, 7):
        page = text_of(submit(visitor, path, "Save", allowed=f" {allowed}", seconds="90").text)
        assert f"Set {limit} to {allowed}{window}." in page
        assert f"0 of {allowed}" in page
    assert 'name="allowed" value="7"' in visitor.html(path)

    url, fields = visitor.form(path, "Remove")
    assert f"Removed {limit}." in text_of(visitor.http.post(url, data=fields).text)
    assert listed(visitor) == []
    assert "Nothing changed" in text_of(visitor.http.post(url, data=fields).text)


def test_the_heading_for_a_single_limit_is_a_sentence(app, db, visitor):
    app.batch([{"handler": "h", "concurrency_group": "g", "concurrency_limit": 1}] * 2)
    assert "This one blocks no jobs" in visitor.read("/limits")
    SqlWorker(db, ["h"]).claim(2)
    assert "This one blocks jobs" in visitor.read("/limits")


def test_a_refused_limit_keeps_what_was_typed(visitor):
    for allowed, seconds, cause in [
        ("many", "60", "the limit must be a whole number"),
        ("0", "60", "1 or more"),
        ("99999999999", "60", "99999999999"),
        ("5", "soon", "the window must be a number of seconds"),
        ("5", "nan", "window"),
        ("5", "-1", "window"),
    ]:
        path = "/limits/edit?kind=key&name=api"
        response = submit(visitor, path, "Save", allowed=allowed, seconds=seconds)
        assert response.status_code == 400
        assert cause in re.search(r"That failed: (.*)", response.text)[1]
        assert f'value="{allowed}"' in response.text and f'value="{seconds}"' in response.text
    assert listed(visitor) == []


def test_a_read_only_dashboard_changes_no_limit(app, visitor):
    app.set_concurrency_limit(2, group="a")
    _, fields = visitor.form("/limits/edit?kind=group&name=a", "Save")
    reader = Visitor(app, read_only=True)
    reader.http.cookies = visitor.http.cookies
    assert "/limits/edit" not in reader.html("/limits")
    for path in ("/limits/edit", "/limits/edit?kind=group&name=a"):
        assert reader.get(path).status_code == 403
    for verb in ("set", "remove"):
        url = f"{PREFIX}/limits/{verb}?kind=group&name=a"
        assert reader.http.post(url, data=fields | {"allowed": "9"}).status_code == 403
    assert listed(visitor) == ["a Concurrency, set at run time 0 of 2 Change"]
