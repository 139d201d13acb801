"""The record of what operators have done."""

from psycopg.types.json import Jsonb

ACTIONS = "SELECT action FROM queuety.action WHERE job_id = %s ORDER BY number"


def actions_on(db, job_id):
    return [row.action for row in db.rows(ACTIONS, job_id)]


def test_each_action_is_recorded_with_who_and_when(app, db, do, bury):
    began = db.value("SELECT now()")
    job_id = app.dispatch("h", "old", delay=3600)
    do("run_now", job_id)
    bury(job_id)
    db.execute("SELECT queuety_set_payload(%s, %s)", job_id, Jsonb("new"))
    do("retry", job_id)
    do("skip", job_id)
    assert do("discard", job_id) is False
    new = do("rerun", job_id)
    query = """SELECT action, old_payload, new_job_id FROM queuety.action
        WHERE actor = session_user AND acted_at BETWEEN %s AND now() ORDER BY number"""
    assert db.rows(query, began) == [
        ("run_now", None, None),
        ("set_payload", "old", None),
        ("retry", None, None),
        ("skip", None, None),
        ("rerun", None, new),
    ]


def test_so_are_the_other_ways_to_retry_and_cancel(app, db, worker, bury):
    batch_id = app.create_batch(["h"]).dispatch()
    [job_id] = worker.claim()
    worker.step(job_id, "a")
    worker.report(job_id, "buried", error={"type": "ValueError", "message": "boom"})
    app.retry(job_id, from_step="a")
    bury(job_id)
    app.retry_buried()
    worker.claim()
    app.cancel(job_id)
    app.cancel(job_id)
    app.cancel_batch(batch_id)
    assert actions_on(db, job_id) == ["retry_from_step", "retry", "cancel", "cancel_batch"]


def test_the_record_goes_with_its_job(app, db, do):
    gone, kept = app.dispatch("h"), app.dispatch("h", delay=60)
    do("discard", gone)
    do("run_now", kept)
    app.purge(0)
    assert (actions_on(db, gone), actions_on(db, kept)) == ([], ["run_now"])


def test_retention_deletes_large_replaced_payloads_in_pieces(app, db, do):
    job_id = app.dispatch("h")
    db.execute("""SELECT queuety_set_payload(1, to_jsonb(string_agg(md5(n || '.' || edit), '')))
        FROM generate_series(1, 4) edit, generate_series(1, 130000) n GROUP BY edit""")
    do("skip", job_id)
    left = []
    while db.count("completed"):
        db.execute("SELECT queuety.delete_old_jobs(now(), 100)")
        left.append(len(actions_on(db, job_id)))
    assert 0 < left[0] < 5 and left[-1] == 0
