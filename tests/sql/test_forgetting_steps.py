"""Steps, signals and children's results go with their job, and a child stays while it is needed."""

import pytest

from tests.support.runs import Family, children_of, items, statuses

TABLES = ("step", "signal", "run", "child")
ONE_MEGABYTE = "(SELECT to_json(string_agg(md5(n::text), '')) FROM generate_series(1, 32000) n)"


@pytest.fixture
def family(impatient_db):
    impatient_db.execute("SELECT queuety.set_retention('0')")
    return Family(impatient_db)


def row_counts(db):
    return [db.value(f"SELECT count(*) FROM queuety.{table}") for table in TABLES]


def sweep(db):
    for _ in range(4):
        db.execute("DELETE FROM queuety.sweep WHERE name = 'next round'; SELECT queuety.maintain()")


def purge(db):
    db.execute("SELECT queuety_purge('0')")


@pytest.mark.parametrize("delete", [sweep, purge])
def test_a_child_stays_until_its_result_is_stored_and_the_rest_goes_with_the_job(
    db, family, delete
):
    plain = family.start()
    db.execute("SELECT queuety_signal(%s, 'unread')", plain)
    family.complete({plain: None})
    parent = family.start()
    db.execute("SELECT queuety_signal(%s, 'unread')", parent)
    a, b = family.wait_on(parent, items(2))
    family.claim_children()
    family.complete({a: 1, b: 2})
    family.resume(parent)
    family.bury(parent)
    delete(db)
    assert (db.count("completed"), row_counts(db)) == (2, [1, 1, 1, 2])

    db.execute("SELECT queuety_retry(%s)", parent)
    family.resume(parent)
    assert family.ask(parent)["result"] == [1, 2]
    delete(db)
    assert db.count("completed") == 0
    family.complete({parent: None})
    delete(db)
    assert row_counts(db) == [0, 0, 0, 0]


def test_retention_keeps_a_cancelled_child_until_the_outcome_is_stored(db, family):
    parent = family.start()
    [child] = family.wait_on(parent, items(1))
    db.execute("SELECT queuety_cancel(%s)", child)
    sweep(db)
    family.resume(parent)
    assert family.ask(parent)["error"]["status"] == "cancelled"
    sweep(db)
    assert db.count("cancelled") == 0


def test_a_child_goes_once_its_parent_has_ended_without_asking(db, family):
    parent = family.start()
    family.ask(parent, items(1))
    family.complete(dict.fromkeys([parent, *family.claim_children()]))
    sweep(db)
    assert db.count("completed") == 0


@pytest.mark.parametrize("was_passed", [False, True], ids=["by age", "passed"])
@pytest.mark.parametrize(
    ("steps", "value", "most"),
    [(30_000, "'1'", 8192), (30, ONE_MEGABYTE, 10)],
    ids=["many", "large"],
)
def test_retention_deletes_a_long_job_in_pieces(db, family, user, steps, value, most, was_passed):
    job = family.start()
    family.store(job, "first")
    db.execute(
        f"""INSERT INTO queuety.step
            (job_id, name, kind, number, started_at, finished_at, result_bytes, result)
        SELECT %s, n, 'step', n, now(), now(), 1, {value} FROM generate_series(2, %s) n""",
        job,
        steps,
    )
    family.complete({job: None})
    if was_passed:
        user.execute("SELECT FROM queuety.history FOR UPDATE")
        later = family.start()
        family.complete({later: None})
        family.db.execute("SELECT queuety.maintain()")
        assert (db.count("completed"), row_counts(db)[0]) == (1, steps)
        user.rollback()
        db.execute("""UPDATE queuety.sweep SET last_key = now() WHERE name = 'old jobs'""")

    while steps:
        pause = db.value("SELECT queuety.maintain()")
        left = row_counts(db)[0]
        assert 0 < steps - left <= most
        assert pause < 1 or not left
        steps = left
    assert db.count("completed") == 0


def test_a_finished_job_takes_its_steps_along_when_a_new_job_gets_its_id(db, family):
    old = family.start()
    family.store(old, "old step")
    db.execute("SELECT queuety_signal(%s, 'old signal')", old)
    family.ask(old, items(1), "old run")
    [child] = family.claim_children()
    family.bury(old)
    db.execute("SELECT setval('queuety.job_id', %s, false)", old)
    assert family.start() == old
    db.execute("SELECT queuety_signal(%s, 'new signal')", old)

    assert family.ask(old, name="old run") == {"state": "needs_jobs"}
    assert family.ask(old, [], "old step")["result"] == []
    moved = db.value("SELECT id FROM queuety.history")
    assert dict(db.rows("SELECT name, job_id FROM queuety.signal")) == {
        "old signal": moved,
        "new signal": old,
    }
    assert children_of(db, moved, "old run") == [child]
    assert db.value("SELECT queuety_retry(%s)", moved)
    family.resume(moved)
    family.wait_on(moved, None, "old run")
    assert not family.is_awake(moved)
    family.complete({child: 1})
    assert family.is_awake(moved)
    assert statuses(db, [old]) == ["processing"]
