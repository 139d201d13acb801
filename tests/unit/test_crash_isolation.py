"""The order in which jobs that were running in a crash start again."""

import pytest

from queuety_pg.worker.crash_isolation import CrashIsolation
from tests.unit.attempts import attempt

MUST_RUN_ALONE = [{"crashes": 2}, {"crashes": 1, "number": 3}]


def test_a_suspect_starts_when_the_one_before_has_ended_or_has_had_a_head_start():
    first, second, third = suspects = [attempt(crashes=1) for _ in range(3)]
    isolation = CrashIsolation(capacity=3)
    assert isolation.admit(suspects, now=0) == [] and not isolation.forbids_claims(now=0)

    assert isolation.take_next({first, second, third}, now=10) == [first]
    assert isolation.take_next({first, second, third}, now=10.3) == []
    assert isolation.take_next({second, third}, now=10.3) == [second]
    assert isolation.take_next({second, third}, now=10.6) == []
    assert isolation.take_next({second, third}, now=10.8) == [third]
    assert not isolation.is_waiting


@pytest.mark.parametrize("fields", MUST_RUN_ALONE)
def test_a_second_crash_or_a_last_attempt_gets_the_process_to_itself(fields):
    suspect, other = attempt(**fields), attempt()
    isolation = CrashIsolation(capacity=3)
    isolation.admit([suspect], now=0)

    assert isolation.take_next({suspect, other}, now=0) == []
    assert isolation.take_next({suspect}, now=0) == [suspect]
    assert isolation.take_next({suspect}, now=100) == [] and isolation.forbids_claims(now=105)
    assert isolation.take_next(set(), now=100) == [] and not isolation.forbids_claims(now=100)


def test_waiting_for_an_empty_process_stops_claims_only_now_and_then():
    isolation = CrashIsolation(capacity=3)
    isolation.admit([attempt(crashes=2)], now=0)
    assert [isolation.forbids_claims(now) for now in (0.5, 2, 9, 10.5)] == [1, 0, 0, 1]


def test_one_that_is_for_another_process_never_starts_here_or_stops_claims():
    suspect, isolation = attempt(crashes=2), CrashIsolation(capacity=3, has_other_process=True)
    isolation.admit([suspect], now=0)
    assert isolation.take_next({suspect}, now=0) == [] and not isolation.forbids_claims(now=0)
    assert isolation.for_other_process == 1


def test_those_that_do_not_fit_are_refused():
    ordinary = [attempt(crashes=1) for _ in range(3)]
    alone = [attempt(**fields) for fields in MUST_RUN_ALONE]
    assert CrashIsolation(capacity=2).admit(ordinary + alone, now=0) == [ordinary[2]]


def test_a_shutdown_gets_back_those_that_have_not_started():
    started, waiting, alone = suspects = [attempt(crashes=n) for n in (1, 1, 2)]
    isolation = CrashIsolation(capacity=3)
    isolation.admit(suspects, now=0)
    assert isolation.take_next(set(suspects), now=0) == [started]
    assert isolation.take_waiting() == [waiting, alone]
    assert not isolation.is_waiting and not isolation.forbids_claims(now=0)
