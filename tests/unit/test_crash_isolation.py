"""The order in which jobs that were running in a crash start again."""

import pytest

from queuety_pg.worker.crash_isolation import CrashIsolation
from tests.unit.attempts import attempt

MUST_RUN_ALONE = [{"crashes": 2}, {"crashes": 1, "number": 3}]


def test_a_suspect_starts_when_the_one_before_has_ended_or_has_had_a_head_start():
    first, second, third = suspects = [attempt(crashes=1) for _ in range(3)]
    isolation = CrashIsolation(capacity=3)
    assert isolation.admit(suspects) == [] and not isolation.forbids_claims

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
    isolation.admit([suspect])

    assert isolation.take_next({suspect, other}, now=0) == []
    assert isolation.take_next({suspect}, now=0) == [suspect]
    assert isolation.take_next({suspect}, now=100) == [] and isolation.forbids_claims
    assert isolation.take_next(set(), now=100) == [] and not isolation.forbids_claims


def test_those_that_do_not_fit_are_refused():
    ordinary = [attempt(crashes=1) for _ in range(3)]
    alone = [attempt(**fields) for fields in MUST_RUN_ALONE]
    assert CrashIsolation(capacity=2).admit(ordinary + alone) == [ordinary[2], alone[1]]


def test_a_shutdown_gets_back_those_that_have_not_started():
    started, waiting, alone = suspects = [attempt(crashes=n) for n in (1, 1, 2)]
    isolation = CrashIsolation(capacity=3)
    isolation.admit(suspects)
    assert isolation.take_next(set(suspects), now=0) == [started]
    assert isolation.take_waiting() == [waiting, alone]
    assert not isolation.is_waiting and not isolation.forbids_claims
