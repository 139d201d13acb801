"""A burial is logged once, by the job's own worker or else by whoever takes the job back."""

from tests.support.database import SqlWorker


def test_taking_back_a_stuck_job_warns_only_if_its_worker_could_not(app, db):
    reported, frozen = app.batch([{"handler": "h", "max_attempts": 1}] * 2)
    worker = SqlWorker(db, ["h"])
    worker.claim(2)
    worker.report(reported, "overdue", error={"type": "JobTimeout"})
    warnings = []
    db.connection.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    db.execute("SELECT queuety.retire_worker(%s, overdue => %s)", worker.id, [reported, frozen])
    assert db.count("buried") == 2
    assert [warning.partition(":")[0] for warning in warnings] == [f"job {frozen} (h) is buried"]
