"""What an operator is told about the queue, beside what the model has."""

from queuety_pg.database import queries
from queuety_pg.values.job_filter import JobFilter
from tests.sql.model.moves import GROUPS, HANDLERS, PAYLOADS, QUEUES, RATE_KEYS

ALL_STATUSES = ("pending", "processing", "completed", "buried", "cancelled")
PAGE = 4


def some_filter(jobs, random, statuses, queue):
    """Returns it with the jobs that match, newest first."""
    fields = {
        "status": (statuses, lambda job: job.status),
        "state": (["due", "delayed", "blocked", "suspended", "expired"], jobs.state_of),
        "handler": (HANDLERS, lambda job: job.handler),
        "payload": (PAYLOADS, lambda job: job.payload),
        "batch_id": (list(jobs.batches) or [1], lambda job: job.batch and job.batch.id),
        "group": (GROUPS, lambda job: job.settings.get("concurrency_group")),
        "rate_key": (RATE_KEYS, lambda job: job.settings.get("rate_key")),
        "order_key": (["k", "l"], lambda job: job.settings.get("order_key")),
    }
    names = random.sample(list(fields), random.choice([0, 0, 1, 1, 2]))
    values = {name: random.choice(fields[name][0]) for name in names}
    matching = [
        job
        for job in jobs.by_id.values()
        if job.queue == queue and all(fields[name][1](job) == values[name] for name in names)
    ]
    return JobFilter(queue=queue, **values), sorted(matching, key=lambda job: -job.id)


def check_search(world, wanted, matching):
    found, page = [], {"next": None}
    while not found or page["next"]:
        page = world.run(queries.find_jobs(wanted, page["next"], PAGE))
        found.append([(job["id"], job["status"], job["state"]) for job in page["jobs"]])
    found = [job for jobs in found for job in jobs]
    expected = [(job.id, job.status, world.jobs.state_of(job)) for job in matching]
    assert found == expected, f"found {found}, expected {expected}"


def check_backlog(world):
    world.log.append("queuety_backlog")
    jobs, rows = world.jobs, {row.queue: row for row in world.db.rows("TABLE queuety_backlog")}
    for queue in QUEUES:
        own = [job for job in jobs.by_id.values() if job.queue == queue]
        due = [job.id for job in own if jobs.is_ready(job) and queue not in world.limits.paused]
        processing = [job.id for job in own if job.status == "processing"]
        row = rows.get(queue)
        found = (row.due, row.processing, bool(row.oldest_due_at)) if row else (0, 0, False)
        assert found == (len(due), len(processing), bool(due)), f"{row} for {due} and {processing}"
