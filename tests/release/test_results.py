"""The result readers work on what the release dispatched and pickled."""

import dataclasses
import pickle

from queuety_pg import Queuety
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
