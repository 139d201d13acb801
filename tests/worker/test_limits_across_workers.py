"""Limits over four worker processes, judged by the handlers' own start and end times."""

from datetime import timedelta
from itertools import accumulate

GROUP = {"concurrency_group": "g", "concurrency_limit": 3}


def peak(journal, costs):
    """The most units that these jobs held at once."""
    changes = [
        (entry.at, sign * costs[entry.id])
        for event, sign in (("started", 1), ("ended", -1))
        for entry in journal.entries(event)
        if entry.id in costs
    ]
    assert len(changes) == 2 * len(costs)
    return max(accumulate(change for _, change in sorted(changes)))


def test_every_limit_is_reached_and_none_is_exceeded(app, db, start_worker, journal):
    def dispatch(costs, **options):
        items = ({**options, "cost_units": cost} for cost in costs)
        ids = app.batch({"handler": "sleep", "payload": {"seconds": 0.03}, **i} for i in items)
        return dict(zip(ids, costs, strict=True))

    app.set_budget(6, queue="budgeted")
    app.set_budget(5, group="tenant")
    start_worker("basic", "--workers", 4, "--concurrency", 3, "--queue", "*")
    db.wait_until_asleep(workers=4)

    grouped = dispatch([1] * 60, **GROUP) | dispatch([1] * 30, queue="other", **GROUP)
    by_queue = dispatch([1, 2, 3] * 20, queue="budgeted")
    by_group = dispatch([2, 3] * 20, concurrency_group="tenant")
    all_three = dispatch([1] * 20, queue="budgeted", rate_limit=(10, 0.5), **GROUP)
    rated = dispatch([1] * 40, rate_limit=(10, 0.5))
    db.wait_until_drained()

    assert peak(journal, grouped | all_three) == 3
    assert peak(journal, by_queue | all_three) == 6
    assert peak(journal, by_group) == 5
    claims = sorted(db.job(id).started_at for id in rated | all_three)
    assert min(b - a for a, b in zip(claims, claims[10:], strict=False)) >= timedelta(seconds=0.5)
    assert len({entry.pid for entry in journal.entries("started")}) > 1
    assert db.value("SELECT max(attempts) FROM queuety_jobs") == 1


def test_a_freed_place_is_filled_without_a_poll(app, db, start_worker, journal):
    app.set_budget(4, queue="budgeted")
    start_worker("basic", "--workers", 4, "--queue", "*", QUEUETY_POLL_INTERVAL=600)
    db.wait_until_asleep(workers=4)
    for wave in "abc":
        item = {"handler": "gated", "payload": {"gate": wave}}
        app.batch([item | GROUP] * 3 + [item | {"queue": "budgeted", "cost_units": 2}] * 2)
    for number, wave in enumerate("abc", start=1):
        journal.wait_for("started", 5 * number)
        assert db.count("processing") == 5
        journal.open_gate(wave)
