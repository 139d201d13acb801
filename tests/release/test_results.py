"""The result readers work on what the release dispatched and pickled."""

import dataclasses
import pickle

import pytest
from psycopg.types.json import Jsonb

from queuety_pg import Queuety, ResultLost
from tests.sql.test_kept_results import sweep
from tests.sql.test_result_readers import complete_all, parent_results
from tests.support.database import SqlWorker


def test_its_children_get_their_parents_by_id_and_its_batches_their_members(old_db, command):
    old_db.execute("""SELECT queuety_create_batch('[{"handler": "h"}, {"handler": "h"}]');
        SELECT queuety_dispatch('twin', unique_key => 'k');
        CREATE VIEW users_own AS SELECT * FROM queuety_jobs""")
    assert SqlWorker(old_db, ["twin"]).claim() == [3]
    child = old_db.value(
        "SELECT queuety_dispatch('twin', unique_key => 'k', replace => true, after => '{2, 1}')"
    )
    command("migrate")
    complete_all(old_db)
    with Queuety() as app:
        assert parent_results(app, child) == app.batch_results(1) == [1, 2]
    assert (old_db.job(1).batch_id, old_db.job(child).batch_id) == (1, None)


def test_a_record_that_it_pickled_has_no_batch(release, old_dsn):
    record, *_ = pickle.loads(bytes.fromhex(release.run("tests.release.pickles")))
    assert record.batch_id is None and record == dataclasses.replace(record)


def test_its_callbacks_that_may_still_run_keep_their_batches(old_db, command):
    for name in ("pending", "buried", "completed"):
        callbacks = Jsonb({"then": {"handler": name, "max_attempts": 1}})
        old_db.execute("""SELECT queuety_create_batch('[{"handler": "h"}]', %s)""", callbacks)
    worker = SqlWorker(old_db, ["h"])
    worker.complete(*worker.claim(3))
    worker = SqlWorker(old_db, ["buried"])
    worker.fail(*worker.claim())
    worker = SqlWorker(old_db, ["completed"])
    worker.complete(*worker.claim())
    command("migrate")
    old_db.execute("SELECT queuety.set_retention('0')")
    assert sweep(old_db) == ["h", "h", "buried"]
    assert old_db.rows("SELECT id FROM queuety.batch ORDER BY id") == [(1,), (2,)]


def test_a_result_that_its_worker_cut_short_is_lost(release, old_db, command):
    lookalike = "x" * 4970 + " [1990062 characters left out] " + "x" * 5000
    with Queuety() as app:
        cut, whole = app.batch([("echo", "é" * 600_000), ("echo", lookalike)])
        release.command("flush", "--app", "tests.release.app:app")
        command("migrate")
        assert parent_results(app, app.dispatch("child", after=whole)) == [lookalike]
        with pytest.raises(ResultLost, match=r"worker of version 0\.1 kept only its start"):
            parent_results(app, app.dispatch("child", after=cut))
        assert "characters left out" in app.wait(cut, timeout=1)
    assert old_db.value("SELECT queuety.get_result(%s)", cut)["loss"] == "changed"
