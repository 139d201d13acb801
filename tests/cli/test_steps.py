"""What `inspect`, `status` and `doctor` say of jobs with steps, and `signal` and `retry`."""

import json
import re

import pytest

from tests.apps.staged import StagedJob, end_children
from tests.sql.test_claim_plan import cost_of
from tests.support.database import SqlWorker

LABEL = {"handler": "label"}


@pytest.fixture
def job(app, db):
    return StagedJob(app, db)


def test_inspect_lists_the_steps_in_order_and_says_what_the_job_waits_for(job, db, command):
    job.step("reserve\x1b[2J", {"shelf": 12}, seconds=1.5)
    job.step("download", "x" * 1000)
    job.sleep("cool", 7200)
    job.receive("answer", "approval", 3600)
    job.receive("recall")
    done, buried, pending = job.run("labels", [LABEL] * 3)
    end_children(db, "label", completed=1, buried=1)
    job.suspend("cool", "answer", "recall", "labels")
    command("signal", job.id, "other", "--value", '{"n": 1}')

    output = " ".join(command("inspect", job.id).split())
    for expected in [
        r"waiting: step cool sleeps until \d{4}-",
        r"waiting: step answer waits for the signal approval until \d{4}-",
        "waiting: step recall waits for the signal recall, with no timeout",
        "step labels waits for its children: 1 of 3 has not ended;"
        f" job {buried} is buried, job {pending} is pending",
        r'6 steps: .* 1 reserve\\x1b\[2J step .* 1\.5 s {"shelf": 12} 2 download step ',
        r'"x+\.\.\. \(1,002 bytes\) 3 cool sleep .* waiting until',
        f"Children of labels: {done} completed, {buried} buried, {pending} pending",
        '1 unreceived signal: .* other .* {"n": 1}',
    ]:
        assert re.search(expected, output), (expected, output)
    assert "due" not in output
    assert f"run by    job {job.id}, in its step labels" in command("inspect", buried)


def test_a_wait_is_shown_as_over_before_any_worker_has_seen_that(job, app, db, command):
    def state():
        status = json.loads(command("status", "--json"))
        [queue] = status["queues"]
        return (
            job.inspect()["steps"][0]["state"],
            queue["pending"],
            queue["due"],
            status["unserved"],
        )

    job.receive("approval")
    job.suspend("approval")
    job.worker.go_silent()
    command("signal", job.id, "another")
    assert state() == ("waiting", 1, 0, [])

    command("signal", job.id, "approval")
    assert state() == ("ready", 1, 1, [{"queue": "default", "handler": "fulfil"}])
    assert "step approval can end" in command("inspect", job.id)
    app.cancel(job.id)
    assert state() == ("unfinished", 0, 0, [])


def test_a_job_with_steps_is_unserved_by_workers_that_do_not_support_them(job, db, command):
    job.step("first")
    job.worker.report(job.id, "released")
    assert job.inspect()["waiting_because"] == []
    assert "No live worker" not in command("status")

    job.worker.go_silent()
    SqlWorker(db, ["fulfil"])
    assert "with handler fulfil supports steps" in command("inspect", job.id)
    assert "has handler fulfil and supports steps" in command("status")
    assert "jobs of fulfil have steps, which no live worker" in command("doctor", status=1)


def test_a_suspended_job_keeps_its_line_without_seeming_due_or_stuck(app, db, command):
    job = StagedJob(app, db, order_key="k")
    job.receive("approval")
    job.suspend("approval")
    behind = app.dispatch("fulfil", order_key="k")

    [queue] = json.loads(command("status", "--json"))["queues"]
    assert (queue["pending"], queue["due"], queue["oldest_due_seconds"]) == (2, 0, None)
    assert "keeps that place while one of its steps waits" in command("inspect", behind)
    assert len(job.inspect()["waiting_because"]) == 1
    assert "order" not in command("doctor")


def test_signal_keeps_the_value_exact_and_says_when_it_cannot_be_sent(job, app, db, command):
    value = "[0.10000000000000000001, 123456789012345678901234567890]"
    assert "Sent the signal go" in command("signal", job.id, "go", "--value", value)
    assert json.loads(command("signal", job.id, "go", "--json")) == {"id": job.id, "signal": "go"}
    assert "expected JSON" in command("signal", job.id, "go", "--value", "yes", status=2)
    assert "name must be" in command("signal", job.id, "", status=1)
    assert db.rows("SELECT value::text FROM queuety.signal ORDER BY number") == [
        (value,),
        ("null",),
    ]

    job.worker.complete(job.id)
    cancelled = app.dispatch("h")
    app.cancel(cancelled)
    assert f"job {job.id} is completed" in command("signal", job.id, "go", status=1)
    assert f"job {cancelled} is cancelled" in command("signal", cancelled, "go", status=1)
    assert "no job 999" in command("signal", 999, "go", status=1)


def test_retry_from_a_step_forgets_it_and_the_later_ones(job, command):
    for name in "abc":
        job.step(name)
    assert "only a buried job" in command("retry", job.id, "--from-step", "b", status=1)
    job.bury()
    assert "nope" in command("retry", job.id, "--from-step", "nope", status=1)
    assert "pending again" in command("retry", job.id, "--from-step", "b")
    shown = job.inspect()
    assert ([step["name"] for step in shown["steps"]], shown["step_count"]) == (["a"], 1)


def test_inspect_reads_little_of_a_job_with_many_steps_or_large_values(job, db):
    job.receive("early")
    for start in range(0, 10_000, 1000):
        job.store(*({"name": f"{n:05}", "result": n} for n in range(start, start + 1000)))
    noise = db.value("SELECT string_agg(md5(n::text), '') FROM generate_series(1, 32000) n")
    for number in range(8):
        job.step(f"large {number}", noise)
    job.suspend("early")

    buffers, rows = cost_of(db, job.inspect)
    assert buffers < 2000 and rows < 1000
    shown = job.inspect()
    assert shown["step_count"] == 10_009
    assert [step["number"] for step in shown["steps"]] == [1, *range(9810, 10_010)]
    assert shown["steps"][-1]["result_bytes"] == len(noise) + 2
    assert len(json.dumps(shown)) < 60_000


def test_inspect_counts_some_of_many_children_and_says_so(job, db, command):
    children = job.run("labels", [LABEL] * 12_000)
    end_children(db, "label", completed=30, buried=1)
    job.suspend("labels")

    output = command("inspect", job.id)
    assert f"of the 10001 counted, of 12000, have not ended; job {children[30]} is buried" in output
    assert "12,000 jobs (1 buried, 9,970 pending, 30 completed, 1,999 not counted)" in output


def test_status_counts_the_few_due_jobs_among_many_that_sleep(job, app, db, command):
    job.sleep("cool", 86400)
    job.suspend("cool")
    db.execute("""
        CREATE TEMPORARY TABLE copies AS SELECT j.* FROM queuety.job j, generate_series(1, 90000);
        UPDATE copies SET id = nextval('queuety.job_id');
        INSERT INTO queuety.job SELECT * FROM copies""")
    app.batch([{"handler": "fulfil", "priority": 3}] * 7)

    [queue] = json.loads(command("status", "--json"))["queues"]
    assert (queue["due"], queue["estimated"]) == (7, ["pending"])
    assert queue["pending"] == pytest.approx(90_000, rel=0.2)
