"""The commands that show and steer jobs."""

import json

import pytest

from tests.support.database import SqlWorker

HOSTILE = "\x1b]0;owned\x07\x1b[2J\u202eevil"


def test_dispatch_takes_options_and_prints_the_id(app, command):
    flags = ["--queue", "q", "--priority", "high", "--delay", "5m", "--max-attempts", 7]
    job = app.get(int(command("dispatch", "h", "--payload", '{"n": 1}', *flags)))
    assert (job.payload, job.queue, job.priority, job.max_attempts) == ({"n": 1}, "q", 2, 7)
    assert (job.available_at - job.created_at).total_seconds() == 300


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["dispatch"], 2, "give a HANDLER"),
        (["dispatch", "h", "--payload", "{n: 1}"], 2, "expected JSON"),
        (["dispatch", "h", "--payload", "NaN"], 2, "expected JSON"),
        (["dispatch", "h", "--delay", "5ms"], 2, "expected seconds"),
        (["dispatch", "h", "--after", "99"], 1, "job 99, which is unknown"),
        (["dispatch", "--from", "missing.jsonl"], 2, "No such file"),
        (["inspect", "99"], 1, "there is no job 99"),
        (["inspect", "9" * 30], 2, "not in the range"),
        (["retry", "99"], 1, "there is no job 99"),
        (["cancel", "abc"], 2, "not a valid"),
        (["list", "--status", "failed"], 2, "is not one of"),
        (["purge"], 2, "--older-than"),
        (["pause", ""], 1, "queue must be text"),
        (["budget", "5"], 2, "one of --queue and --group"),
        (["work"], 2, "--app MODULE:NAME"),
        (["work", "--app", "nowhere:app"], 1, "no module 'nowhere'"),
        (["work", "--app", "shop.tasks:app"], 1, "PYTHONPATH=src"),
        (["work", "--app", "tests.apps.basic:ap"], 1, "did you mean tests.apps.basic:app"),
        (["work", "--app", "tasks.py"], 1, "MODULE:NAME"),
        (["status", "--dsn", "host=/nonexistent"], 1, "the database is unavailable"),
    ],
)
def test_ordinary_mistakes_get_a_message_and_the_right_status(command, arguments, status, message):
    assert message in command(*arguments, status=status)


def test_status_counts_each_queue_and_names_what_nobody_serves(app, db, command):
    worker = SqlWorker(db, ["h"])
    done, buried, _, _ = app.batch([{"handler": "h", "max_attempts": 1}] * 4)
    worker.claim(3)
    worker.complete(done)
    worker.fail(buried)
    app.dispatch("h", delay=60)
    app.dispatch("stranger")
    app.pause("empty")

    state = json.loads(command("status", "--json"))
    default, empty = state["queues"]
    assert default.pop("oldest_due_seconds") > 0
    assert default == {
        **{"queue": "default", "paused": False, "estimated": [], "pending": 3, "due": 2},
        **{"processing": 1, "completed": 1, "buried": 1, "cancelled": 0},
    }
    assert (empty["queue"], empty["paused"], empty["pending"]) == ("empty", True, 0)
    text = command("status")
    assert text.splitlines()[1].split()[:7] == ["default", "3", "2", "1", "1", "1", "0"]
    assert "1 live worker" in text and "has handler stranger" in text


def test_status_lists_a_served_queue_that_has_no_jobs(db, command):
    SqlWorker(db, ["h"], queues=["idle"])
    state = json.loads(command("status", "--json"))
    assert [(queue["queue"], queue["pending"]) for queue in state["queues"]] == [("idle", 0)]
    assert [worker["queues"] for worker in state["workers"]] == [["idle"]]


def test_status_marks_estimates_and_keeps_small_queues_exact(app, db, command):
    app.batch([{"handler": "h", "payload": "x" * 1500, "queue": "big"}] * 30_000)
    app.batch([{"handler": "h", "queue": "small"}] * 3)
    big, small = json.loads(command("status", "--json"))["queues"]
    assert big["pending"] == pytest.approx(30_000, rel=0.15) and "pending" in big["estimated"]
    assert (small["pending"], small["estimated"]) == (3, [])
    assert "~" in command("status")


def test_list_filters_and_searches_past_long_stretches(app, db, command):
    old = app.dispatch("rare", queue="q")
    db.execute("SELECT setval('queuety.job_id', 1000000)")
    ids = app.batch([{"handler": "h", "max_attempts": 1}] * 6)
    worker = SqlWorker(db, ["h"])
    worker.claim(4)
    worker.complete(ids[0])
    worker.fail(ids[1])
    worker.fail(ids[2])

    def listed(*flags):
        return [job["id"] for job in json.loads(command("list", "--json", *flags))]

    assert listed() == [*reversed(ids), old]
    assert listed("--limit", 2, "--before", ids[3]) == [ids[2], ids[1]]
    assert listed("--handler", "rare") == listed("--queue", "q") == [old]
    assert listed("--status", "pending") == [ids[5], ids[4], old]
    assert listed("--status", "processing") == [ids[3]]
    assert listed("--status", "buried", "--handler", "h") == [ids[2], ids[1]]
    assert listed("--status", "buried", "--before", ids[2]) == [ids[1]]
    assert listed("--status", "completed") == [ids[0]]
    assert "ValueError: boom" in command("list")


def test_inspect_shows_every_failed_attempt_with_its_traceback(app, flush, command):
    job_id = app.dispatch("fail", backoff=[0])
    flush("basic")
    text = command("inspect", job_id)
    assert text.startswith(f"Job {job_id} is buried.")
    assert text.count("tests/apps/basic.py") == text.count("  ValueError: boom") == 3
    failures = json.loads(command("inspect", job_id, "--json"))["failures"]
    assert [failure["attempt"] for failure in failures] == [1, 2, 3]


def test_inspect_says_why_a_job_waits(app, db, command):
    worker = SqlWorker(db, ["h"], ["default", "paused", "budgeted"])
    group = {"concurrency_group": "g", "concurrency_limit": 1}
    kinds = [{"max_attempts": 1}, group, {"rate_limit": (1, 60)}, {"queue": "budgeted"}]
    app.set_budget(1, queue="budgeted")
    parent, *_ = app.batch([{"handler": "h", **kind} for kind in kinds])
    assert len(worker.claim(10)) == 4
    worker.fail(parent)
    app.pause("paused")

    for options, reason in [
        ({}, "its turn has not come"),
        ({"delay": 60}, "not due"),
        ({"after": parent}, f"parent {parent} is buried"),
        ({"rate_limit": (1, 60)}, "rate window"),
        (group, "group full"),
        ({"queue": "budgeted"}, "budget of queue budgeted"),
        ({"queue": "paused"}, "queue paused"),
        ({"queue": "unserved"}, "no live worker serves queue unserved"),
        ({"handler": "x"}, "no live worker of queue default has handler x"),
    ]:
        [job_id] = app.batch([{"handler": "h", **options}])
        [line] = [line for line in command("inspect", job_id).splitlines() if "waiting:" in line]
        assert reason in line


def test_the_steering_commands(app, db, command):
    worker = SqlWorker(db, ["h"])
    first, second, held, waiting = app.batch([{"handler": "h", "max_attempts": 1}] * 4)
    worker.claim(3)
    worker.fail(first)
    worker.fail(second)

    assert "is pending; only a buried job" in command("retry", waiting, status=1)
    assert command("cancel", waiting) == f"Job {waiting} is cancelled.\n"
    command("pause", "default")
    command("retry", first)
    assert command("retry-buried") == "Retried 1 job.\n"
    assert worker.claim(2) == []
    worker.go_silent()
    assert json.loads(command("recover", "--json")) == {"recovered": 1}
    command("resume", "default")
    assert SqlWorker(db, ["h"]).claim(2) == [first, second]
    assert command("purge", "--older-than", "1 day") == "Purged 0 jobs.\n"
    assert command("purge", "--older-than", 0, "--status", "buried") == "Purged 1 job.\n"
    assert app.get(held) is None

    budgets = json.loads(command("budget", 5, "--queue", "default", "--json"))
    assert budgets == [{"kind": "queue", "name": "default", "units": 5, "used": 2}]
    assert command("budget", "--remove", "--queue", "default") == "There are no budgets.\n"


def test_metrics_sum_up_each_handler(app, db, command):
    worker = SqlWorker(db, ["a", "b"])
    ids = app.batch(["a"] * 20)
    worker.complete(*worker.claim(20))
    db.execute("""UPDATE queuety.history SET run_microseconds = id * 1e6,
        started_at = available_at + make_interval(secs => 2 * id)""")
    app.batch([{"handler": name, "max_attempts": 5, "backoff": [0]} for name in "ab"])
    for job_id in [id for _ in range(5) for id in worker.claim(2) if not worker.fail(id)]:
        assert job_id not in ids

    a, b = json.loads(command("metrics", "--json"))
    assert a == {
        **{"handler": "a", "completed": 20, "failed": 5, "buried": 1, "error_rate": 0.2},
        **{"run_mean": 10.5, "run_p95": 19, "wait_mean": 21, "wait_p95": 38},
    }
    assert (b["completed"], b["error_rate"], b["run_mean"]) == (0, 1, None)
    assert command("metrics").splitlines()[1].split()[:5] == ["a", "20", "5", "1", "20.0%"]
    db.execute("UPDATE queuety.history SET finished_at = now() - interval '2 hours'")
    assert json.loads(command("metrics", "--json"))[0]["completed"] == 0
    assert json.loads(command("metrics", "--json", "--since", "3h"))[0]["completed"] == 20


def test_users_text_cannot_drive_the_terminal(app, db, command):
    job_id = app.dispatch(HOSTILE, {HOSTILE: HOSTILE}, queue=HOSTILE, max_attempts=1)
    worker = SqlWorker(db, [HOSTILE], [HOSTILE])
    worker.fail(*worker.claim(), HOSTILE)
    app.dispatch(HOSTILE, queue=HOSTILE + "2")
    app.create_batch(["h"], name=HOSTILE).dispatch()
    app.set_budget(1, queue=HOSTILE)
    app.add_schedule(HOSTILE, HOSTILE, every=60)
    for arguments in (
        *(["status"], ["list"], ["inspect", job_id], ["metrics"], ["budget"]),
        *(["failures"], ["buried"], ["limits"], ["backlog"], ["batches"]),
        ["discard", "--search", HOSTILE, "--yes"],
        *(["schedule", "list"], ["list", "--json"], ["pause", HOSTILE]),
    ):
        text = command(*arguments)
        assert "evil" in text and text.replace("\n", "").isprintable(), arguments
