"""What a worker tells the database about its attempts, and when."""

import json
import math

import msgspec
import pytest

from queuety_pg import Bury, ClaimLost, JobTimeout, Snooze
from queuety_pg.running.failure_log import log_failure
from queuety_pg.running.protocol import Reply, ReportBatch
from queuety_pg.worker.reports import Reports
from tests.unit.attempts import attempt


def holding(*attempts):
    reports = Reports({})
    reports.held.update(attempts)
    return reports


def sent_reports(batch):
    return json.loads(batch.exchange(1, 0, 0, None).parameters[-1])


@pytest.mark.parametrize(
    ("ending", "outcome"),
    [
        ({"error": ValueError()}, "failed"),
        ({"error": Bury()}, "buried"),
        ({"error": Snooze(5)}, "snoozed"),
        ({"stop_reason": JobTimeout()}, "failed"),
        ({"stop_reason": JobTimeout(), "error": Snooze(5)}, "failed"),
        ({"stop_reason": ClaimLost(), "error": Bury()}, "released"),
    ],
)
def test_each_ending_has_its_outcome_and_a_stop_outweighs_the_handlers(ending, outcome):
    batch, ended = ReportBatch(), attempt(**ending)
    batch.add_finished([ended])
    [report] = sent_reports(batch)
    assert (report["id"], report["claim"], report["outcome"]) == (ended.id, 7, outcome)
    assert ("error" in report) == (outcome in ("failed", "buried"))
    assert report.get("seconds") == (5 if outcome == "snoozed" else None)


def test_completions_go_as_parallel_arrays_with_only_the_results_that_there_are():
    batch = ReportBatch()
    batch.add_finished(
        [attempt(id=1, seconds=0.5), attempt(id=2, claim=8, result=msgspec.Raw(b'"two"'))]
    )
    parameters = batch.exchange(9, 3, 4, None).parameters
    assert parameters == ["9", "3", "4", None, "{1,2}", "{7,8}", "{500000,0}", '{"2":"two"}', "[]"]


def test_a_finished_job_frees_its_slot_at_once_and_is_held_until_its_report_arrives():
    done, running = attempt(), attempt()
    reports = holding(done, running)
    reports.collect([done], now=0)
    assert (reports.unfinished, reports.held) == (1, {done, running})
    reports.mark_delivered(reports.ready.take(), [], now=0)
    assert (reports.unfinished, reports.held) == (1, {running})
    assert reports.next_due() == math.inf


def test_a_deferred_report_is_sent_again_after_a_pause():
    locked, free = attempt(), attempt(error=ValueError())
    reports = holding(locked, free)
    reports.collect([locked, free], now=0)
    reports.mark_delivered(reports.ready.take(), [locked.id], now=1)
    assert reports.held == {locked}

    reports.collect([], now=1)
    assert not reports.ready
    reports.collect([], now=reports.next_due())
    assert reports.ready == ReportBatch(completed=[locked])


def test_a_deferred_report_takes_no_slot_and_only_the_latest_progress_is_kept():
    locked, running = attempt(), attempt()
    reports = holding(locked, running)
    for value in range(5):
        reports.progress[running] = msgspec.Raw(str(value))
        reports.collect([locked] * (value == 0), now=value)
        reports.mark_delivered(reports.ready.take(), [locked.id, running.id], now=value)
    assert reports.unfinished == 1

    reports.collect([], now=10)
    assert [report["value"] for report in sent_reports(reports.ready)] == [4]


def test_one_call_carries_a_bounded_number_of_bytes_and_always_one_report():
    batch = ReportBatch()
    batch.add_finished([attempt(size=size * 2**20) for size in (9, 1, 1, 1, 1, 1)])
    assert [len(batch.take_some().completed) for _ in range(4)] == [1, 2, 2, 1]
    batch.add_finished([attempt(error=ValueError()) for _ in range(1100)])
    assert [len(batch.take_some().ended) for _ in range(2)] == [1000, 100]


def test_progress_waits_its_turn_unless_a_job_has_finished():
    job = attempt()
    reports = holding(job)

    def report_progress(value, now, finished=()):
        reports.progress[job] = msgspec.Raw(str(value))
        reports.collect(list(finished), now)
        return [report["value"] for report in sent_reports(reports.ready.take())]

    assert report_progress(1, now=0) == [1]
    assert report_progress(2, now=0.05) == []
    assert report_progress(3, now=0.1) == [3]
    assert report_progress(4, now=0.11, finished=[job]) == [4]


def test_a_hook_gets_the_exception_of_the_job_that_it_is_for():
    error, sent = Bury("why"), ReportBatch()
    sent.add_finished([attempt(id=1, error=error)])
    jobs = [[id, "h", "q", 1, 3, None, 0, None, {"hook_for": id - 10}, {}] for id in (11, 12)]
    fields = {"deferred": [], "wait": 0, "blocked": False, "exhausted": False, "cursor": {}}
    fields["created_at"] = ["2030-01-01T00:00:00Z"] * 2
    reply = msgspec.json.decode(json.dumps({"claim": 9, "jobs": jobs} | fields), type=Reply)
    accepted = reply.accept(None, sent)
    assert [(job.claim, job.hook_error) for job in accepted] == [(9, error), (9, None)]


@pytest.mark.parametrize(
    ("fields", "ending"),
    [
        ({"error": ValueError("x")}, "failed attempt 1 of 3: ValueError: x"),
        ({"error": ValueError("x"), "number": 3}, "3 of 3, and is buried: ValueError: x"),
        ({"error": Bury("x")}, "failed attempt 1 of 3, and is buried: Bury: x"),
        ({"error": Bury("x"), "is_committed": True}, "its transaction, and then failed: Bury: x"),
    ],
)
def test_a_failure_is_logged_once(caplog, fields, ending):
    for failed in [attempt(**fields)] * 2:
        log_failure(failed)
    [line] = caplog.messages
    assert line.endswith(ending)


def test_only_a_report_that_must_be_sent_again_keeps_its_exception():
    batch, error = ReportBatch(), ValueError()
    delivered, deferred = attempt(error=error), attempt(error=error)
    batch.add_finished([delivered, deferred])
    batch.forget_errors(except_ids=[deferred.id])
    assert (delivered.error, deferred.error) == (None, error)
