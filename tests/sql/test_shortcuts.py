"""Code that is written a second way for speed gives what the first way does."""

from psycopg.types.json import Jsonb

from tests.support.database import SqlWorker


def test_a_job_that_completes_alone_is_archived_as_one_of_a_set_is(app, db):
    job = {"handler": "h", "payload": "x", "priority": 2, "backoff": [0], "concurrency_group": "g"}
    app.create_batch([job, job]).dispatch()
    worker = SqlWorker(db, ["h"])
    for job_id in worker.claim(2):
        worker.report(job_id, "progress", value=5)
        worker.fail(job_id)
    alone, in_a_set = worker.claim(2)
    db.execute("SELECT queuety.complete(%s, %s)", alone, worker.claims[alone])
    worker.complete(in_a_set)
    first, second = db.rows("""SELECT to_jsonb(h) - '{id, available_at, finished_at}'::text[] AS row
        FROM queuety.history h""")
    assert first == second and first.row["progress"] == 5 and first.row["last_error"]


def test_a_lane_has_the_number_that_released_jobs_were_stored_with(db):
    limits = {
        "concurrency_group": 'a "b"\\\n\u00e9',
        "concurrency_limit": 2,
        "rate_key": "null",
        "rate_limit": 10,
        "rate_window": 0.50,
    }
    query = """SELECT queuety.lane_for(handler, o) = -1 - queuety.handler_lane(jsonb_build_array(
            handler, o -> 'concurrency_group', o -> 'concurrency_limit',
            o -> 'rate_key', o -> 'rate_limit', o -> 'rate_window')::text)
        FROM (VALUES (%s, %s)) given (handler, o)"""
    for options in (limits, {"rate_key": "k"}, {"concurrency_group": "g", "rate_key": None}):
        assert db.value(query, 'h "\t\u00e9', Jsonb(options))
