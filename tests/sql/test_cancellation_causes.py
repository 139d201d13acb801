"""`inspect` names the ancestor that a job was cancelled with."""

from tests.sql.test_finding import dispatch
from tests.sql.test_inspecting import bury, inspect
from tests.support.database import SqlWorker
from tests.support.runs import Family, items


def causes(db, *ids):
    return [inspect(db, id).get("cancelled_with") for id in ids]


def test_it_is_the_ancestor_that_an_operator_chose(db):
    worker = SqlWorker(db, ["doomed"])
    buried, bystander = bury(db, worker), dispatch(db)
    child = dispatch(db, after=[bystander, buried])
    grandchild = dispatch(db, after=child)
    chosen = dispatch(db, after=child)
    its_child = dispatch(db, after=[child, chosen])
    db.value("SELECT queuety_cancel(%s)", chosen)
    db.value("SELECT queuety_discard(%s)", buried)
    worker.exchange()
    db.value("SELECT queuety_cancel(%s)", bystander)

    assert causes(db, child, grandchild, its_child) == [buried, buried, chosen]
    assert all("cancelled_with" not in inspect(db, id) for id in (buried, chosen, bystander))


def test_it_is_found_through_runs_and_while_the_ancestor_is_being_stopped(db):
    family = Family(db)
    root = family.start()
    family.ask(root, items(1))
    child = db.value("SELECT child_id FROM queuety.child")
    dependent = dispatch(db, after=child)
    assert causes(db, child, dependent) == [None, None]
    db.value("SELECT queuety_cancel(%s)", root)
    assert db.job(root).status == "processing"
    assert causes(db, root, child, dependent) == [None, root, root]


def test_it_is_the_ancestor_that_has_expired(db):
    root = dispatch(db, expires_in=5)
    child = dispatch(db, after=root)
    db.pass_time(10)
    SqlWorker(db, ["other"]).exchange()
    assert causes(db, root, child) == [None, root]


def test_the_walk_up_a_long_chain_ends_at_some_ancestor(db):
    db.execute("""
        INSERT INTO queuety.history (id, available_at, created_at, finished_at, priority, attempts,
            max_attempts, status, queue, handler, payload)
        SELECT id, now(), now(), now(), 0, 0, 1, 'cancelled', 'q', 'h', '1'
        FROM generate_series(1, 10050) id;
        INSERT INTO queuety.dependency
        SELECT id - 1, id, 'met', false FROM generate_series(2, 10050) id""")
    assert causes(db, 900, 10050) == [1, 50]
