"""A job's page: its actions, their record, and its links."""

import html
import re

import pytest
from playwright.sync_api import expect

from queuety_pg.dashboard.pages import job as job_page
from tests.apps.dashboard import PREFIX, Visitor, finish, text_of
from tests.apps.staged import StagedJob
from tests.support.database import SqlWorker

DECLINED = ("CardError", "declined")
PAYLOAD = "SELECT payload::text FROM queuety_jobs WHERE id = %s"


@pytest.fixture
def visitor(app):
    return Visitor(app)


def buttons(visitor, job_id):
    found = re.search(r'id="buttons">(.*?)</div>', visitor.html(f"/jobs/{job_id}"), re.S)[1]
    questions = re.findall(r'data-confirm="(.*?)"', found)
    assert len(questions) == found.count("<form")
    assert all(f"job {job_id} (" in question for question in questions)
    return text_of(found)


def test_only_the_actions_that_apply_are_shown(app, db, visitor):
    [completed] = finish(app, db)
    [buried] = finish(app, db, error=DECLINED)
    running = app.dispatch("load")
    SqlWorker(db, ["load"]).claim()
    reader = Visitor(app, read_only=True)

    for job_id, shown in [
        (completed, "Rerun"),
        (buried, "Edit the payload Rerun Retry Skip Discard"),
        (running, "Cancel"),
        (app.dispatch("send"), "Edit the payload Skip Discard Cancel"),
        (app.dispatch("send", delay=60), "Edit the payload Run now Skip Discard Cancel"),
        (app.dispatch("send", after=[buried]), "Edit the payload Discard Cancel"),
    ]:
        assert buttons(visitor, job_id) == shown
        assert buttons(reader, job_id) == ""


def test_read_only_refuses_each_action_and_its_page(app, db, visitor):
    [job_id] = finish(app, db, error=DECLINED)
    _, form = visitor.form(f"/jobs/{job_id}", "Retry")
    form |= {"ids": job_id, "payload": "1"}
    reader = Visitor(app, read_only=True)
    reader.http.cookies = visitor.http.cookies

    names = ["retry", "run-now", "skip", "discard", "cancel"]
    pages = [f"/jobs/{job_id}/payload", *(f"/matching/{name}" for name in names)]
    for path in [*pages, *(f"/jobs/{job_id}/{name}" for name in [*names, "rerun"])]:
        assert reader.http.post(PREFIX + path, data=form).status_code == 403, path
        assert visitor.http.post(PREFIX + path, data=form | {"token": ""}).status_code == 403, path
    assert {reader.get(path).status_code for path in pages} == {403}
    assert db.value("SELECT count(*) FROM queuety.action") == 0


def test_actions_are_done_recorded_and_refused_with_a_reason(app, db, visitor):
    job_id = app.dispatch("send", {"n": 1}, delay=600, timeout=7)
    path = f"/jobs/{job_id}"
    outdated = visitor.form(path, "Cancel")
    assert f"Made job {job_id} due." in visitor.press(path, "Run now")
    assert f"Skipped job {job_id}." in visitor.press(path, "Skip")
    assert "it is completed" in visitor.http.post(outdated[0], data=outdated[1]).text

    url, form = visitor.form(path, "Rerun")
    new_id = int(visitor.http.post(url, data=form).url.path.rpartition("/")[2])
    assert db.job(new_id).status == "pending"
    page = visitor.read(path)
    assert re.search(rf"Actions Rerun as #{new_id} by \w+ .*Skipped by .*Made due by", page)
    assert re.search(r'Options \{.*"timeout": 7', page)

    [buried] = finish(app, db, error=DECLINED)
    assert f"Discarded job {buried}." in visitor.press(f"/jobs/{buried}", "Discard")
    assert db.job(buried).status == "cancelled"


def test_a_buried_job_is_retried_from_a_step(app, db, visitor):
    job = StagedJob(app, db, max_attempts=1)
    for name in ("reserve", "charge & ship", "mail"):
        job.step(name, 1)
    job.worker.fail(job.id)

    page = visitor.press(f"/jobs/{job.id}", "Retry from here (the step charge &amp; ship)")
    assert "will run again, from the step charge & ship" in page
    assert db.rows("SELECT name FROM queuety.step") == [("reserve",)]


def test_a_job_leads_to_what_it_belongs_to_and_to_its_real_blocker(app, db, visitor):
    [buried] = finish(app, db, error=DECLINED)
    parent = app.dispatch("ship", after=[buried])
    limits = {"concurrency_group": "g", "concurrency_limit": 1, "rate_limit": (5, 60)}
    item = {"handler": "mail", "queue": "q", "rate_key": "r", "order_key": "o", **limits}
    batch = app.create_batch([item]).dispatch()
    [member] = visitor.job_ids("/jobs?handler=mail")
    path = f"/jobs/{member}"

    for label in ("mail", "q", "g", "r", "o", "its jobs"):
        assert visitor.job_ids(visitor.follow(path, label)) == [member], label
    assert visitor.follow(path, f"Batch {batch}") == f"/batches?id={batch}"

    db.execute("""SELECT queuety_add_schedule('tidy', '{"handler": "sweep"}', every => '1 h')""")
    ticked = db.value("SELECT queuety_run_schedule('tidy')")
    assert visitor.job_ids(visitor.follow(f"/jobs/{ticked}", "tidy")) == [ticked]

    last = f"/jobs/{app.dispatch('bill', after=[parent])}"
    assert f"What blocks it #{buried} charge , 2 jobs away, is buried" in visitor.read(last)
    assert visitor.follow(last, f"#{buried} charge") == f"/jobs/{buried}"


@pytest.mark.parametrize(
    "payload",
    [
        '{"n": 0.12345678901234567890123, "big": 123456789012345678901234567890, "z": 1.50}',
        r'["</textarea>", "a\r\nb", "\u007f\u0085\u202e\u001b", "&amp;"]',
        '"' + "é" * 60_000 + '"',
    ],
    ids=["numbers", "controls", "long"],
)
def test_a_payload_that_is_saved_untouched_stays_the_same(db, visitor, payload):
    job_id = db.value("SELECT queuety_dispatch('send', %s::jsonb)", payload)
    stored, path = db.value(PAYLOAD, job_id), f"/jobs/{job_id}/payload"
    shown = re.search(r"<textarea[^>]*>\n(.*)</textarea>", visitor.html(path), re.S)[1]
    url, form = visitor.form(path, "Save")
    response = visitor.http.post(url, data=form | {"payload": html.unescape(shown)})
    assert "Saved the payload" in response.text
    assert db.value(PAYLOAD, job_id) == stored


def test_a_payload_too_large_to_show_is_only_ever_replaced_whole(app, db, visitor):
    job_id = app.dispatch("load", ["x" * 300_000])
    path = f"/jobs/{job_id}/payload"
    assert "too much to show here" in visitor.read(path) and "xxx" not in visitor.html(path)
    url, form = visitor.form(path, "Save")
    assert visitor.http.post(url, data=form | {"payload": ""}).status_code == 400
    assert len(db.value(PAYLOAD, job_id)) > 300_000
    page = text_of(visitor.http.post(url, data=form | {"payload": "[]"}).text)
    assert re.search(r'The payload was \["x+… 300,004 bytes', page)


def test_a_refused_payload_comes_back_with_the_reason(app, db, visitor):
    job_id, twin = (app.dispatch("send", {"n": n}, unique=True) for n in (1, 2))
    url, form = visitor.form(f"/jobs/{job_id}/payload", "Save")

    def refusal(typed):
        response = visitor.http.post(url, data=form | {"payload": typed})
        assert response.is_error and f"as JSON {typed} Stored" in text_of(response.text)
        return response.text

    assert f"job {twin} has the new one" in refusal('{"n": 2}')
    assert "NUL" in refusal(r'"\u0000"')
    app.cancel(job_id)
    assert "no longer pending or buried" in refusal('{"n": 3}')
    assert db.value(PAYLOAD, job_id) == '{"n": 1}'


def test_a_payload_is_corrected_and_its_job_retried_on_a_phone(app, db, page):
    [job_id] = finish(app, db, error=DECLINED, payload={"cents": -125})
    questions = []
    page.on("dialog", lambda dialog: (questions.append(dialog.message), dialog.accept()))
    page.set_viewport_size({"width": 320, "height": 700})
    page.goto(f"/jobs/{job_id}")
    page.get_by_role("link", name="Edit the payload").click()

    field = page.get_by_label("Payload, as JSON")
    field.fill('{"cents": 125')
    page.clock.run_for(30_000)
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("alert")).to_contain_text("the payload must be JSON")
    expect(field).to_have_value('{"cents": 125')

    field.fill('{\n"cents": 125.10}')
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#actions")).to_contain_text('The payload was {"cents": -125}')
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    page.get_by_label(f"Retry job {job_id}").click()
    expect(page.get_by_role("status")).to_contain_text("will run again")
    assert db.value(PAYLOAD, job_id) == '{"cents": 125.10}'
    assert questions[1:] == [
        f"Replace the payload of job {job_id}?",
        f"Retry job {job_id} (charge)?",
    ]


def test_an_edit_does_not_overwrite_one_that_was_made_meanwhile(app, db, page):
    job_id = app.dispatch("send", {"n": 1}, unique=True)
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(f"/jobs/{job_id}/payload")
    field = page.get_by_label("Payload, as JSON")
    field.fill('{"n": "mine"}')
    app.set_payload(job_id, {"n": "theirs"})

    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("alert")).to_contain_text("the payload has changed since you opened it")
    expect(field).to_have_value('{"n": "mine"}')
    expect(page.locator("#newer")).to_contain_text("theirs")
    assert db.value("SELECT count(*) FROM queuety.action") == 1
    assert app.dispatch("send", {"n": "theirs"}, unique=True) == job_id

    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("status")).to_contain_text("Saved the payload")
    assert db.value(PAYLOAD, job_id) == '{"n": "mine"}'


@pytest.mark.parametrize(("label", "done"), [("Discard", "Discarded"), ("Cancel", "Cancelled")])
def test_descendants_are_counted_before_and_after(app, visitor, monkeypatch, label, done):
    root = app.dispatch("load")
    last = app.dispatch("mail", after=[app.dispatch("ship", after=[root])])
    path = f"/jobs/{root}"
    assert visitor.html(path).count("That cancels 2 descendants.") == 2
    monkeypatch.setattr(job_page, "_MOST_DESCENDANTS", 1)
    assert "If it is discarded over 1 descendant will be cancelled too" in visitor.read(path)

    assert f"{done} job {root}, and cancelled 2 descendants." in visitor.press(path, label)
    assert f"Cancelled with #{root}" in visitor.read(f"/jobs/{last}")
    assert visitor.follow(f"/jobs/{last}", f"#{root}") == path


def test_the_child_of_a_cancelled_batchs_member_is_asked_about(app, db, visitor):
    batch = app.create_batch([{"handler": "send"}]).dispatch()
    [member] = visitor.job_ids("/jobs")
    [child] = finish(app, db, error=DECLINED)
    as_child = "UPDATE queuety.history SET options = jsonb_build_object('parent_id', %s::bigint)"
    db.execute(as_child, member)
    app.cancel_batch(batch)
    for path, questions in [("/jobs?status=buried", 1), (f"/jobs/{child}", 2)]:
        assert visitor.html(path).count("The batch that it works for was cancelled") == questions
