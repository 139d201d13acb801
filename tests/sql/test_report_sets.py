"""Many reports in one call are applied together, each by its own rules."""

import psycopg
import pytest
from psycopg.types.json import Jsonb

from tests.support.database import SqlWorker


def report(worker, job_id, outcome, **details):
    error = {"type": "ValueError", "message": f"no {job_id}"}
    return {
        "id": job_id,
        "claim": worker.claims[job_id],
        "outcome": outcome,
        "error": error,
    } | details


def test_each_outcome_in_a_mixed_call_has_its_own_effect(app, db, dsn):
    worker = SqlWorker(db, ["h"])
    items = [{"handler": "h", "max_attempts": most} for most in (3, 1, 3, 3, 3, 3, 3, 3)]
    failed, last, buried, snoozed, released, overdue, cancelled, locked = ids = app.batch(items)
    worker.claim(len(ids))
    app.cancel(cancelled)
    reports = [
        *(report(worker, job_id, "failed") for job_id in (failed, failed, last, cancelled, locked)),
        report(worker, buried, "buried"),
        report(worker, snoozed, "snoozed", seconds=3600),
        report(worker, released, "released"),
        report(worker, overdue, "overdue"),
        report(worker, overdue, "completed"),
    ]
    with psycopg.connect(dsn) as other:
        other.execute("SELECT FROM queuety.job WHERE id = %s FOR UPDATE", [locked])
        worker.exchange(reports=reports)
    assert worker.reply["deferred"] == [locked]

    now = db.value("SELECT now()")
    assert [
        (j.status, j.attempts, j.available_at > now, j.last_error) for j in map(db.job, ids)
    ] == [
        ("pending", 1, True, f"ValueError: no {failed}"),
        ("buried", 1, False, f"ValueError: no {last}"),
        ("buried", 1, False, f"ValueError: no {buried}"),
        ("pending", 0, True, None),
        ("pending", 0, False, None),
        ("pending", 1, True, f"ValueError: no {overdue}"),
        ("cancelled", 1, False, None),
        ("processing", 1, False, None),
    ]
    recorded = db.value("SELECT array_agg(job_id ORDER BY job_id) FROM queuety.failure")
    assert recorded == [failed, last, buried, overdue]


def test_a_malformed_report_is_refused(app, db):
    worker, job_id = SqlWorker(db, ["h"]), app.dispatch("h")
    worker.claim()
    for outcome, problem in [("gone", "unknown outcome 'gone'"), ("snoozed", "without seconds")]:
        with pytest.raises(psycopg.Error, match=problem):
            worker.report(job_id, outcome)
    assert db.job(job_id).status == "processing"


def test_late_results_reach_their_jobs_and_their_batch_together(app, db, dsn):
    app.create_batch(["h"] * 4).dispatch()
    worker = SqlWorker(db, ["h"])
    plain, with_result, raised, locked = ids = worker.claim(4)
    for job_id in ids:
        db.execute("SELECT queuety.complete_before_result(%s, %s)", job_id, worker.claims[job_id])
    returned = [plain, with_result, locked]
    with psycopg.connect(dsn) as other:
        other.execute("SELECT FROM queuety.history WHERE id = %s FOR UPDATE", [locked])
        reply = db.value(
            "SELECT queuety.exchange(%s, 0, 0, NULL, %s::bigint[], %s::bigint[], '{}', %s, %s)",
            *(worker.id, returned, [worker.claims[job_id] for job_id in returned]),
            *(Jsonb({with_result: 1, locked: 2}), Jsonb([report(worker, raised, "failed")])),
        )
    worker.exchange()
    assert reply["deferred"] == [locked] and app.get_batch(1).completed == 3
    states = [db.value("SELECT queuety.get_result(%s)", job_id) for job_id in ids[:3]]
    assert [(state["value"], state["loss"]) for state in states] == [
        *((None, None), (1, None), (None, "interrupted"))
    ]
