"""Run by Django's own test runner, which creates, migrates and drops a test database."""

import os
import warnings
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import product
from unittest.mock import patch

from asgiref.sync import sync_to_async
from django.core.exceptions import ImproperlyConfigured
from django.db import connection, transaction
from django.test import SimpleTestCase, TestCase, TransactionTestCase, override_settings

from queuety_pg import InvalidInput, JobTimeout, Priority, Queuety
from queuety_pg.contrib.django import app, configuration
from queuety_pg.contrib.django.backend import QueuetyBackend
from queuety_pg.contrib.django.framework import TaskResultDoesNotExist, signals
from queuety_pg.testing import adrain, drain, fake
from tests.apps.django_site import tasks

app.internals.connector.settings  # noqa: B018 (used before the runner has switched databases)


class Backend(TestCase):
    def test_enqueue_and_dispatch_follow_atomic(self):
        kept = tasks.add.enqueue(1)
        with self.assertRaises(tasks.OutOfStock), transaction.atomic():
            dropped, plain, job = tasks.add.enqueue(2), app.dispatch("x"), tasks.Locked.dispatch()
            assert app.get(plain).status == "pending"
            raise tasks.OutOfStock
        assert app.get(plain) is app.get(job) is None
        assert tasks.add.get_result(kept.id).status == "READY"
        self.assertRaises(TaskResultDoesNotExist, dropped.refresh)

    def test_an_app_of_ones_own_follows_atomic_if_it_has_the_same_database(self):
        for dsn in (None, configuration.dsn()):
            with Queuety(dsn) as own:
                kept = own.dispatch("x")
                with self.assertRaises(tasks.OutOfStock), transaction.atomic():
                    dropped = own.dispatch("x")
                    assert app.get(dropped).status == "pending"
                    raise tasks.OutOfStock
            assert (app.get(kept).status, app.get(dropped)) == ("pending", None)

    def test_an_app_with_another_database_commits_there(self):
        with Queuety(os.environ["SITE_DSN"]) as elsewhere:
            job_id = elsewhere.dispatch("elsewhere")
            assert elsewhere.get(job_id).handler == "elsewhere"
        assert app.stats()["pending"] == 0

    def test_a_result_follows_its_task(self):
        result = tasks.add.enqueue(1, b=2)
        assert (result.status, result.attempts, result.started_at) == ("READY", 0, None)
        drain()
        result.refresh()
        assert (result.status, result.return_value, result.attempts) == ("SUCCESSFUL", 3, 1)
        assert result.enqueued_at <= result.started_at <= result.finished_at
        fetched = tasks.add.get_result(result.id)
        assert (fetched.args, fetched.kwargs, fetched.task) == ([1], {"b": 2}, tasks.add)

    def test_failures_are_retried_and_listed(self):
        lucky, doomed = tasks.second_time_lucky.enqueue(), tasks.sell.enqueue()
        with self.assertLogs(level="WARNING"):
            drain(raise_errors=False)
        lucky.refresh()
        doomed.refresh()
        assert lucky.return_value == [lucky.id, 1]
        assert [error.exception_class for error in lucky.errors] == [KeyError]
        assert (doomed.status, doomed.attempts) == ("FAILED", 2)
        assert [error.exception_class for error in doomed.errors] == [tasks.OutOfStock] * 2
        assert "none left" in doomed.errors[0].traceback

    def test_signals(self):
        seen = []

        def receive(signal, task_result, **_):
            seen.append((task_result.task.name, task_result.status))

        for signal in (signals.task_enqueued, signals.task_started, signals.task_finished):
            signal.connect(receive)
            self.addCleanup(signal.disconnect, receive)
        tasks.add.enqueue(1)
        drain()
        tasks.sell.enqueue()
        with self.assertLogs(level="WARNING"):
            drain(raise_errors=False)
        assert seen == [("add", status) for status in ("READY", "RUNNING", "SUCCESSFUL")] + [
            ("sell", status) for status in ("READY", "RUNNING", "RUNNING", "FAILED")
        ]

    def test_task_finished_tells_how_the_attempt_ended_outside_its_middleware(self):
        def receive(task_result, **_):
            seen.append((task_result.args, task_result.status))

        def refuse_or_skip(job, next):
            if job.id == int(skipped.id):
                return
            next(job)
            raise PermissionError

        seen = []
        signals.task_finished.connect(receive)
        self.addCleanup(signals.task_finished.disconnect, receive)
        skipped = tasks.add.enqueue(1)
        tasks.add.enqueue(2)
        app.dispatch(tasks.add.module_path, [3])
        with patch.object(app.internals.registry, "layers", (refuse_or_skip,)), self.assertLogs():
            assert len(drain(raise_errors=False)) == 3
        assert sorted(seen) == [([], "FAILED"), ([1], "SUCCESSFUL"), ([2], "FAILED")]

    def test_priorities_queues_and_run_after(self):
        mapped = {
            number: app.get(int(tasks.add.using(priority=number).enqueue(1).id)).priority
            for number in (-100, -1, 0, 1, 49, 50, 100)
        }
        assert list(mapped.values()) == [0, 0, 1, 2, 2, 3, 3]
        drain()

        later = datetime.now(UTC) + timedelta(hours=1)
        task = tasks.add.using(run_after=later, queue_name="mail", priority=7)
        result = task.enqueue(1)
        job = app.get(int(result.id))
        assert (job.available_at, job.queue, job.priority) == (later, "mail", Priority.HIGH)
        assert task.get_result(result.id).task == task
        assert drain() == []
        assert [job.result for job in drain(delayed=True)] == [1]

    @override_settings(USE_TZ=False, TIME_ZONE="Asia/Tokyo")
    def test_naive_times_are_in_the_projects_zone(self):
        result = tasks.add.using(run_after=datetime(2100, 1, 1, 9)).enqueue(1)
        assert app.get(int(result.id)).available_at == datetime(2100, 1, 1, tzinfo=UTC)
        result.refresh()
        assert result.enqueued_at.tzinfo is None

    def test_unknown_results(self):
        for id in ("", "abc", "-1", "²", "9" * 40, "987654", str(app.dispatch("this.x"))):
            self.assertRaises(TaskResultDoesNotExist, tasks.add.get_result, id)

    def test_bad_arguments_leave_the_transaction_usable(self):
        self.assertRaises(TypeError, tasks.add.enqueue, object())
        self.assertRaises(InvalidInput, tasks.add.enqueue, "\0")
        assert app.stats()["pending"] == 0

    def test_a_task_can_be_dispatched_by_name(self):
        app.dispatch(tasks.add.module_path, {"args": [1, 2]})
        app.dispatch(tasks.add.module_path, [1, 2])
        with self.assertLogs(level="WARNING"):
            good, bad = drain(raise_errors=False)
        assert (good.result, bad.status) == (3, "buried")
        assert "the payload of a Django task must be" in bad.last_error

    def test_drain_keeps_every_job_in_the_tests_transaction(self):
        app.chain(["query", tasks.Locked()]).dispatch()
        tasks.which_backend.enqueue()
        assert [job.result for job in drain()] == [tasks.backend_pid()] * 3

    async def test_async_code_shares_the_transaction_too(self):
        result = await tasks.which_backend.aenqueue()
        job_id = await app.adispatch("query")
        await adrain()
        await result.arefresh()
        pid = await sync_to_async(tasks.backend_pid)()
        assert result.return_value == (await app.aget(job_id)).result == pid


def time_out_in_queries(case):
    with connection.cursor() as cursor:
        cursor.execute("CREATE TABLE IF NOT EXISTS reserved (amount numeric)")
    for query, savepoint in product(("SELECT pg_sleep(600)", "SELECT 1"), (None, True, False)):
        tasks.keep_querying.dispatch(query, savepoint)
    with case.assertLogs(level="WARNING"):
        jobs = drain(timeouts=True, raise_errors=False)
    assert [job.last_error.partition(":")[0] for job in jobs] == ["JobTimeout"] * 6
    with connection.cursor() as cursor:
        cursor.execute("SELECT count(*) FROM reserved")
        assert cursor.fetchone() == (6,)  # as on a worker, what they wrote before that stays
        cursor.execute("DROP TABLE reserved")


class Draining(TestCase):
    def setUp(self):
        self.cursor = self.enterContext(connection.cursor())
        self.cursor.execute("CREATE TABLE reserved (amount numeric)")

    def test_typed_tasks_write_in_the_tests_transaction_and_pass_results_on(self):
        app.chain([tasks.reserve.prepare(Decimal("1.5")), tasks.double]).dispatch()
        assert tasks.double.wait(drain()[-1].id) == 3
        members = [tasks.reserve.prepare(Decimal(n)).delay(3600) for n in (2, 3)]
        app.create_batch(members).then(tasks.add_up).dispatch()
        assert tasks.add_up.wait(drain(advance=timedelta(hours=1))[-1].id) == 5
        self.cursor.execute("SELECT sum(amount) FROM reserved")
        assert self.cursor.fetchone() == (8,)

    async def test_so_they_do_from_async_code(self):
        await app.chain([tasks.reserve.prepare(Decimal(2)), tasks.double]).adispatch()
        assert await tasks.double.await_((await adrain())[-1].id) == 4

    def test_only_chosen_errors_are_retried(self):
        tasks.reserve.dispatch(Decimal(-1))
        with self.assertLogs(level="WARNING"):
            [job] = drain(delayed=True, raise_errors=False)
        assert (job.status, job.attempts) == ("buried", 2)

    def test_a_timeout_cancels_a_query_and_spares_the_transaction(self):
        time_out_in_queries(self)

    def test_an_orm_write_inside_the_jobs_transaction_is_warned_of(self):
        tasks.write_in_transaction.dispatch("TABLE reserved")
        tasks.write_in_transaction.dispatch("INSERT INTO reserved VALUES (1)")
        with warnings.catch_warnings(record=True, action="always") as caught:
            drain()
        assert ["on a worker the ORM" in str(each.message) for each in caught] == [True]

    def test_a_task_that_times_out_is_announced(self):
        def receive(task_result, **_):
            seen.append((task_result.status, task_result.errors[-1].exception_class))

        seen = []
        signals.task_finished.connect(receive)
        self.addCleanup(signals.task_finished.disconnect, receive)
        for task in (tasks.oversleep, tasks.wait_for_ever, tasks.oversleep_on_a_thread):
            app.dispatch(task.module_path, {"args": []}, timeout=0.3, max_attempts=1)
        with self.assertLogs(level="WARNING"):
            jobs = drain(timeouts=True, raise_errors=False)
        assert [job.status for job in jobs] == ["buried"] * 3
        assert seen == [("FAILED", JobTimeout)] * 3


def run_steps(case):
    finished = []

    def note(task_result, **_):
        finished.append(task_result.return_value)

    signals.task_finished.connect(note)
    case.addCleanup(signals.task_finished.disconnect, note)
    ids = [int(task.enqueue().id) for task in (tasks.approve, tasks.approve_async)]
    assert [job.status for job in drain()] == ["pending"] * 2 and finished == []
    for id in ids:
        with transaction.atomic():
            app.signal(id, "approval", "undone")
            transaction.set_rollback(True)
        app.signal(id, "approval", "yes")
        drain()
    assert finished == [[1, "yes"], [tasks.backend_pid(), "yes"]]


class Steps(TestCase):
    def test_a_task_with_steps_finishes_once(self):
        run_steps(self)


class WithoutATransaction(TransactionTestCase):
    def test_a_task_with_steps_finishes_once(self):
        run_steps(self)

    def test_the_app_uses_the_test_database_and_keeps_no_connection_to_it(self):
        assert f"dbname={connection.settings_dict['NAME']}" in app.internals.connector.settings.dsn
        job_id = app.dispatch("query")
        drain()
        assert app.wait(job_id) == tasks.backend_pid()

    def test_a_timeout_cancels_a_query_and_leaves_a_usable_connection(self):
        time_out_in_queries(self)


class WithoutADatabase(SimpleTestCase):
    def test_fake_records_tasks(self):
        with fake() as pushed:
            tasks.which_backend.enqueue()
            tasks.add.enqueue(1, b=2)
        pushed.assert_pushed(tasks.which_backend, queue="mail")
        pushed.assert_pushed(tasks.add, {"args": [1], "kwargs": {"b": 2}})
        pushed.assert_not_pushed(tasks.sell)

    def test_wrong_options_are_named(self):
        for options, words in (({"max_attempt": 1}, "did you mean"), ({"timeout": -1}, "timeout")):
            with self.assertRaisesRegex(ImproperlyConfigured, words):
                QueuetyBackend("default", {"OPTIONS": options})
