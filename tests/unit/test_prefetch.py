"""How many jobs a worker claims beyond its free slots."""

import pytest

from queuety_pg.worker.prefetch import Prefetch
from tests.unit.attempts import attempt


def finished(count, seconds=0.001):
    return [attempt(seconds=seconds)] * count


def test_a_worker_that_has_finished_nothing_prefetches_nothing():
    assert Prefetch().size(now=0) == 0


def test_it_prefetches_as_many_as_it_finished_in_the_last_50_ms():
    prefetch = Prefetch()
    prefetch.note_finished(finished(30), now=1.00)
    prefetch.note_finished(finished(12), now=1.03)
    assert [prefetch.size(now) for now in (1.04, 1.06, 1.09)] == [42, 12, 0]


def test_slow_jobs_stop_it_at_once():
    prefetch = Prefetch()
    prefetch.note_finished(finished(500), now=1)
    prefetch.note_finished(finished(1, seconds=0.03), now=1)
    assert prefetch.size(now=1) == 0


def test_one_slow_job_among_many_quick_ones_does_not():
    prefetch = Prefetch()
    prefetch.note_finished(finished(99) + finished(1, seconds=1), now=1)
    assert prefetch.size(now=1) == 100


def test_it_holds_two_claims_at_most():
    prefetch = Prefetch()
    prefetch.note_finished(finished(5000), now=1)
    assert prefetch.size(now=1) == 2000


@pytest.mark.parametrize(("round_trip", "period"), [(0.001, 0.05), (0.1, 0.25), (3, 0.5)])
def test_a_slower_database_lengthens_the_period_up_to_a_limit(round_trip, period):
    prefetch = Prefetch()
    prefetch.note_round_trip(round_trip)
    prefetch.note_finished(finished(10), now=0)
    assert (prefetch.size(0.99 * period), prefetch.size(1.01 * period)) == (10, 0)

    waiting = attempt(claimed_at=0)
    assert not prefetch.has_waited_too_long(waiting, 1.99 * period)
    assert prefetch.has_waited_too_long(waiting, 2.01 * period)
