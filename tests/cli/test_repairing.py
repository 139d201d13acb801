"""The commands that repair one job, and what `inspect` then shows."""

import json
import shlex

from tests.support.database import SqlWorker

EXACT = '{"big": 123456789012345678901234567890, "total": 0.100000000000000000010}'


def stored_payload(db, id):
    return db.value("SELECT payload::text FROM queuety_jobs WHERE id = %s", id)


def suggestions(output):
    lines = output.partition("What would help:\n")[2].splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines]


def test_edit_keeps_digits_and_inspect_shows_what_it_replaced(db, command, bury):
    id = bury()
    assert f"queuety-pg retry {id}" in command("edit", id, "--payload", EXACT)
    assert stored_payload(db, id) == EXACT
    assert f"payload   {EXACT}" in command("inspect", id)
    assert "0.100000000000000000010" in command("inspect", id, "--json")

    assert json.loads(command("edit", id, "--payload", '"\u202e"', "--json")) == {"id": id}
    output = command("inspect", id)
    assert output.count(f"edit by {db.value('SELECT session_user')}") == 2
    assert "the payload was {}" in output and f"the payload was {EXACT}" in output
    as_json = command("inspect", id, "--json")
    assert as_json.isascii() and json.loads(as_json)["payload"] == "\u202e"


def test_edit_reads_files_as_editors_and_shells_save_them(app, db, command, tmp_path):
    id, path = app.dispatch("h"), tmp_path / "payload.json"
    for number, encoding in enumerate(["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]):
        path.write_bytes(f'{{\r\n  "n": {number}.10,\r\n  "to": "Zoë"\r\n}}\r\n'.encode(encoding))
        command("edit", id, "--from", path)
        assert stored_payload(db, id) == f'{{"n": {number}.10, "to": "Zoë"}}'
    command("edit", id, "--from", "-", input="[1]\n")

    for data, message in [
        (b"", "it is empty"),
        (b"null\n", "it is null"),
        (b"{}\n{}\n", "trailing characters"),
        ('"Zoë"'.encode("latin-1"), "not UTF-8"),
        (b'"\\u0000"', "NUL"),
    ]:
        assert message in command("edit", id, "--from", "-", input=data, status=1)
    for flags in ([], ["--payload", "null"], ["--payload", "{}", "--from", path]):
        command("edit", id, *flags, status=2)
    assert stored_payload(db, id) == "[1]"


def test_each_command_acts_on_one_job_or_says_why_not(app, db, command, bury):
    skipped, discarded = bury(payload={"n": 1}), bury()
    child = app.dispatch("h", after=discarded)
    delayed = app.dispatch("h", delay=3600)
    assert f"queuety-pg discard {discarded}" in command("cancel", discarded, status=1)
    assert "parent" in command("skip", child, status=1)

    for name, id, outcome in [
        ("run-now", delayed, "due"),
        ("skip", skipped, "completed, without running"),
        ("discard", discarded, "cancelled, with 1 descendant"),
    ]:
        assert command(name, id) == f"Job {id} is {outcome}.\n"
        assert f"{name} by " in command("inspect", id)
        assert "there is no job 99" in command(name, 99, status=1)
    assert "cannot be discarded: it is completed" in command("discard", skipped, status=1)
    assert SqlWorker(db, ["h"]).claim(5) == [delayed]
    statuses = [app.get(id).status for id in (skipped, discarded, child)]
    assert statuses == ["completed", "cancelled", "cancelled"]

    assert "is processing; only a pending" in command("edit", delayed, "--payload", "1", status=1)
    assert "processing" in command("rerun", delayed, status=1)
    again = int(command("rerun", skipped))
    assert app.get(again).payload == {"n": 1}
    assert f"as job {again}" in command("inspect", skipped)
    assert json.loads(command("rerun", skipped, "--json")) == {"id": again + 1}


def test_inspect_leads_to_the_real_blocker_and_its_repair(app, db, command, bury):
    last = root = bury("root")
    for _ in range(3):
        last = app.dispatch("h", after=last)
    output = command("inspect", last)
    assert f"blocked by: job {root} (root, 3 jobs ahead), which is buried" in output
    [skip] = [words for words in suggestions(output) if words[0] == "skip"]
    command(*skip)
    assert SqlWorker(db, ["h"]).claim(5) == [root + 1]


def test_inspect_says_why_a_job_was_cancelled(app, db, command, bury):
    buried = bury()
    grandchild = app.dispatch("h", after=app.dispatch("h", after=buried))
    expired = app.dispatch("h", expires_in=5)
    command("discard", buried)
    db.pass_time(10)
    SqlWorker(db, ["other"]).exchange()
    assert f"cancelled with its ancestor, job {buried}\n" in command("inspect", grandchild)
    assert "last error: Expired: the job expired at" in command("inspect", expired)
    output = command("inspect", buried)
    assert "Attempt 1 failed" in output and "last error" not in output


def test_inspect_shows_what_a_job_belongs_to(app, command):
    options = {"concurrency_group": "g", "concurrency_limit": 2, "order_key": "k"}
    options |= {"rate_limit": (1, 60), "rate_key": "r"}
    batch_id = app.create_batch([{"handler": "h", **options}]).dispatch()
    app.cancel_batch(batch_id)
    lines = command("inspect", app.jobs()[0].id).splitlines()
    facts = {line[:10].strip(): line[10:] for line in lines}
    assert (facts["group"], facts["rate key"], facts["order key"]) == ("g", "r", "k")
    assert facts["batch"] == f"{batch_id}, which was cancelled"
    assert json.loads(facts["options"])["concurrency_limit"] == 2


def test_the_suggested_command_lets_the_job_start(app, db, command):
    odd = "it's $odd"
    worker = SqlWorker(db, ["h"], ["default", odd, "budgeted"], concurrency=100)
    app.pause(odd)
    app.set_budget(1, queue="budgeted")
    app.set_budget(1, group="g")
    for options in [
        {"delay": 60},
        {"queue": odd},
        {"concurrency_group": odd, "concurrency_limit": 1},
        {"rate_limit": (1, 3600), "rate_key": odd},
        {"queue": "budgeted"},
        {"concurrency_group": "g"},
        {"rate_limit": (1, 3600)},
    ]:
        _, id = app.batch([{"handler": "h", **options}] * 2)
        assert id not in worker.claim(5)
        [words] = suggestions(command("inspect", id))
        command(*({"MAX": 5, "UNITS": 5, "TIME": "1h"}.get(word, word) for word in words))
        assert id in worker.claim(5), words
    assert suggestions(command("inspect", app.dispatch("stranger")))[0][0] == "work"
