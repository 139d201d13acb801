"""The release's workers and dispatchers keep running, through `migrate` and after it."""

import json
import re
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import pairwise

import psycopg
import pytest

from tests.support.database import Database, SqlWorker
from tests.support.waiting import PATIENCE, until

EXPECTED_LOG_LINE = re.compile(r"serving queue|failed attempt 1 of 3|stopping: running jobs")


@pytest.fixture
def old_worker(release, old_dsn, tmp_path):
    arguments = ["work", "--app", "tests.release.app:app", "--workers", 2]
    worker = release.start_worker(arguments, tmp_path / "log")
    yield worker
    worker.kill()


def test_a_busy_service_notices_nothing(
    release, old_db, old_worker, command, start_worker, journal
):
    def wait_for_more_work():
        journal.wait_for("ran", len(journal.entries("ran")) + 200)

    old_db.execute("SELECT queuety_set_budget(100, concurrency_group => 'g0')")
    long_job = old_db.value("SELECT queuety_dispatch('gated')")
    old_db.wait_until_listening(workers=2)
    processes = old_worker.children()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with release.start("tests.release.dispatcher", **pipes) as dispatcher:
        try:
            wait_for_more_work()
            command("migrate")
            wait_for_more_work()
            assert all(str(release.site) in run.package for run in journal.entries("ran"))

            start_worker("tests.release.app:app")  # the rollout begins
            until(lambda: any(str(release.site) not in r.package for r in journal.entries("ran")))
            output = dispatcher.communicate(timeout=PATIENCE)[0]
        finally:
            dispatcher.kill()
    assert dispatcher.returncode == 0

    journal.open_gate("main")
    old_db.wait_until_drained()
    assert old_db.job(long_job).attempts == 1
    runs = Counter(run.id for run in journal.entries("ran"))
    assert runs.keys() >= set(json.loads(output)) and set(runs.values()) == {1}
    assert old_worker.children() == processes
    old_worker.stop()
    assert [x for x in old_worker.log.splitlines() if not EXPECTED_LOG_LINE.search(x)] == []


def test_calls_that_wait_for_the_migration_go_on_afterwards(old_db, old_dsn, command):
    """Each begins in the release's function, and must find what that calls in the new schema."""
    old_db.execute("SELECT queuety_set_budget(100, queue => 'default')")
    # These jobs have a window of their own. pass_rate_limit locks the handler's, and a claim that
    # found its window locked would leave them for its next try.
    limit = "rate_limit => 100, rate_window => '1 h', rate_key => 'claims'"
    ids = [old_db.value(f"SELECT queuety_dispatch('echo', {limit})") for _ in range(12)]
    worker = SqlWorker(old_db, ["echo"])
    worker.claim(6)
    claim = worker.reply["claim"]
    reports = json.dumps([{"id": ids[1], "claim": claim, "outcome": "buried"}])
    calls = [
        f"queuety.exchange({worker.id}, 2, 0, NULL, '{{{ids[0]}}}', '{{{claim}}}',"
        f" reports => '{reports}')",
        f"queuety.reconcile({SqlWorker(old_db, ['echo']).id}, '{{}}')",
        f"queuety.retire_worker({SqlWorker(old_db, ['echo']).id})",
        f"queuety.complete_many('{{{ids[2]}}}', '{{{claim}}}')",
        f"queuety.complete({ids[3]}, {claim})",
        f"queuety.pass_rate_limit({ids[4]}, {claim}, 50, 60)",
        f"queuety.heartbeat('{{{worker.id}}}')",
        "queuety.register_worker('new', NULL, '{echo}', 1)",
        "queuety.maintain()",
        f"queuety.inspect({ids[-1]})",
        "queuety.list_budgets()",
        "queuety.dashboard_limits(10)",
        "queuety_dispatch('echo')",
        "queuety_dispatch('echo', is_unique => true, priority => 1)",
        """queuety_create_batch('[{"handler": "echo"}]')""",
        f"queuety_cancel({ids[-2]})",
        "queuety_purge('1 day')",
    ]

    with ExitStack() as stack:
        sessions = {call: Database(old_dsn) for call in calls}
        for call, session in sessions.items():
            stack.enter_context(session.connection)
            # A session that has made the call before has the old function's plans and types cached.
            with session.connection.transaction(force_rollback=True):
                session.execute(f"SELECT {call}")
        threads = stack.enter_context(ThreadPoolExecutor(len(calls)))
        migration = stack.enter_context(psycopg.connect(old_dsn))
        migration.execute(command("migrate", "--sql").encode())
        # Holds back the calls that the migration itself lets through, so that all span its commit.
        migration.execute("LOCK queuety.job, queuety.worker, queuety.history, queuety.installation")
        outcomes = [threads.submit(sessions[call].value, f"SELECT {call}") for call in calls]
        old_db.wait_until_blocked(len(calls))
        migration.commit()
        reply, *_ = [outcome.result(PATIENCE) for outcome in outcomes]

    assert len(reply["jobs"]) == 2
    statuses = [old_db.job(id).status for id in (*ids[:4], ids[-2])]
    assert statuses == ["completed", "buried", "completed", "completed", "cancelled"]


def dispatch_with_new_features(app):
    """Returns a function that checks what has started. No rate window opens again meanwhile."""
    large = "x" * 3_000_000
    handlers = ["echo", "flaky", "transactional", "echo_async"]
    bulk = app.batch([{"handler": handlers[n % 4], "order_key": str(n % 21)} for n in range(105)])
    line = app.batch([{"handler": "echo", "payload": large, "order_key": "0"}] * 2)
    costly = {"handler": "echo", "rate_key": "costly", "rate_limit": (10, 3600), "rate_cost": 4}
    app.set_rate_limit((2, 3600), key="set")
    app.set_concurrency_limit(1, group="set")
    windows = [app.batch([job] * 3) for job in (costly, {"handler": "echo", "rate_key": "set"})]
    group = app.batch([{"handler": "echo", "concurrency_group": "set"}] * 3)

    def check():
        for ids in (bulk[::21] + line, *(bulk[n::21] for n in range(1, 21)), group):
            jobs = [app.get(id) for id in ids]
            assert {job.status for job in jobs} == {"completed"}
            assert all(one.finished_at <= next.started_at for one, next in pairwise(jobs))
        assert app.get(line[1]).payload == large
        assert [[app.get(id).attempts for id in ids] for ids in windows] == [[1, 1, 0]] * 2

    return check


def test_the_release_runs_on_the_new_schema_and_leaves_it_alone(release, app, db, journal):
    installed = db.rows("SELECT version, checksum FROM queuety.installation")
    release.command("migrate", "--app", "tests.release.app:app")
    assert db.rows("SELECT version, checksum FROM queuety.installation") == installed

    job_id = int(release.command("dispatch", "flaky", "--payload", "7"))
    check_starts = dispatch_with_new_features(app)
    release.command("flush", "--app", "tests.release.app:app")
    check_starts()
    assert json.loads(release.command("inspect", job_id, "--json"))["result"] == 7
    for name in ("status", "list", "metrics", "budget", "retry-buried", "recover"):
        release.command(name)
