"""The commands that show what is wrong with a queue."""

import json
import re

from queuety_pg.database import queries
from queuety_pg.database.call import Call
from tests.support.database import SqlWorker


def table(output):
    return [re.split(" {2,}", line.strip()) for line in output.splitlines()[1:]]


def test_backlog_counts_what_a_worker_could_take(app, db, command):
    assert command("backlog") == "No job is due or running.\n"
    first, *_ = app.batch(["h"] * 3)
    app.batch([{"handler": "h", "after": first}, {"handler": "h", "delay": 60}])
    SqlWorker(db, ["h"]).claim()
    [row] = json.loads(command("backlog", "--json"))
    assert row.pop("oldest_due_at") and row == {"queue": "default", "due": 2, "processing": 1}
    assert table(command("backlog"))[0][:3] == ["default", "2", "1"]
    assert json.loads(command("backlog", "--queue", "idle", "--json")) == [
        {"queue": "idle", "due": 0, "processing": 0, "oldest_due_at": None}
    ]


def test_backlog_marks_a_count_beyond_its_queues_share_as_an_estimate(db, command, monkeypatch):
    def shown(dues, *flags):
        rows = f"""ARRAY(SELECT b FROM (
            SELECT 'q' || n AS queue, due, 0 AS processing, NULL AS oldest_due_at
            FROM unnest(ARRAY{dues}) WITH ORDINALITY listed (due, n)) b)"""
        monkeypatch.setattr(queries, "backlog", lambda: Call(rows))
        return command("backlog", *flags)

    assert "~" not in shown([100_000, 100])
    output = shown([50_000, 50_001, 5])
    assert [row[1] for row in table(output)[:3]] == ["50,000", "~50,001", "5"]
    assert output.endswith("~ marks an estimate.\n")
    assert "~50,001" in shown([50_000, 50_001], "--queue", "q2")


def test_metrics_count_no_skipped_job_as_a_success(app, command, bury):
    command("skip", bury(), app.dispatch("h"), app.dispatch("never_run"))
    [row] = json.loads(command("metrics", "--json"))
    assert (row["completed"], row["failed"], row["error_rate"]) == (0, 1, 1)
    assert row["wait_mean"] is None


def test_failures_and_buried_count_by_kind(command, bury):
    assert command("failures").startswith("No attempt has failed")
    assert command("buried") == "There are no buried jobs.\n"
    bury("rare", queue="q")
    *_, last = [bury("common", message=message) for message in ("other", "down", "down")]

    first, more = table(command("failures", "--since", "10m", "--limit", 1))
    assert (first[:2], first[3:]) == (["3", "common"], [str(last), "ValueError: down"])
    assert more == ["And 1 more kind; see --limit."]
    assert [kind["count"] for kind in json.loads(command("failures", "--json"))["kinds"]] == [3, 1]
    assert "at most 60d" in command("failures", "--since", "61d", status=2)

    assert [row[:3] + row[4:] for row in table(command("buried"))] == [
        ["3", "default", "common", "ValueError: down (and 1 other message)"],
        ["1", "q", "rare", "ValueError: boom"],
    ]
    [group] = json.loads(command("buried", "--queue", "q", "--json"))["groups"]
    flags = ["--handler", group["handler"], "--error-is", group["error_type"], "--yes"]
    assert command("retry", *flags).endswith("Retried 1 job.\n")


def test_limits_shows_what_blocks_and_who_floods(app, db, command):
    assert command("limits") == "No limits are in use.\n"
    app.batch([{"handler": "h", "rate_limit": (1, 60), "rate_key": "stripe"}] * 3)
    SqlWorker(db, ["h"]).claim(3)
    app.batch([{"handler": "h", "concurrency_group": "tenant:3"}] * 9)
    app.set_concurrency_limit(4, "tenant:3")

    blocking, flooding, note = table(command("limits"))
    assert blocking[:5] + blocking[6:] == ["rate key", "stripe", "1", "1 in 1m", "2", "blocks jobs"]
    assert flooding[:-1] == ["group", "tenant:3", "0", "4*", "9"] and "run time" in note[0]
    for flags in (["--by-waiting"], ["--search", "TENANT"]):
        assert json.loads(command("limits", "--json", *flags))["limits"][0]["name"] == "tenant:3"
    assert "And 1 more" in command("limits", "--limit", 1)


def test_batches_tell_outcomes_apart_and_one_can_be_cancelled(app, db, command):
    running = app.create_batch(["other"], name="export").dispatch()
    id = app.create_batch(["h"] * 5, name="import").dispatch()
    worker = SqlWorker(db, ["h"])
    worker.complete(*worker.claim(2))

    assert "(import) is cancelled; 2 of its 5 jobs had completed" in command("cancel-batch", id)
    assert "cancelled already" in command("cancel-batch", id, status=1)
    assert "no batch 99" in command("cancel-batch", 99, status=1)
    assert [row[:-1] for row in table(command("batches"))] == [
        [str(running), "export", "running", "1", "0", "0", "0"],
        [str(id), "import", "cancelled", "0", "2", "0", "3"],
    ]
    assert [each["id"] for each in json.loads(command("batches", "--search", "IMP", "--json"))] == [
        id
    ]
    assert "may be more" in command("batches", "--limit", 1)


def test_status_marks_a_silent_worker_before_and_after_its_lease_ends(app, db, command):
    id = app.dispatch("h")
    worker = SqlWorker(db, ["h"])
    worker.claim()
    assert "silent" not in command("status")
    db.execute("UPDATE queuety.worker SET seen_at = now() - 0.75 * stale_timeout")
    assert "holds 1 job (10 slots); silent for 45." in command("status")
    worker.go_silent()
    assert "still holds 1 job; run `queuety-pg recover`" in command("status")
    shown = command("inspect", id)
    assert all(part in shown for part in ("worker    test", "been silent", "queuety-pg recover"))
    command("recover")
    assert "silent" not in command("status")
