"""A piece of a search is bounded in rows and in bytes, and the pieces together miss nothing."""

import pytest

from tests.sql.test_claim_plan import cost_of, load
from tests.sql.test_finding import dispatch, find, page, pages
from tests.support.database import SqlWorker

STORE = """
    INSERT INTO queuety.history (id, available_at, created_at, finished_at, priority, attempts,
        max_attempts, status, queue, handler, payload)
    SELECT {id}, now(), now(), now(), 0, 1, 1, {status}, {queue}, 'noop', {payload}
    FROM generate_series(1, {count}) n;
    SELECT setval('queuety.job_id', max(id)) FROM queuety.history"""


def store(db, count, id="n", status="'completed'", queue="'default'", payload="to_jsonb(n)"):
    """Finished jobs, whose columns are these expressions of their number, n."""
    db.execute(STORE.format(count=count, id=id, status=status, queue=queue, payload=payload))


@pytest.fixture(autouse=True)
def plans_for_empty_tables(db):
    dispatch(db)
    db.execute("DELETE FROM queuety.job")
    db.execute("VACUUM ANALYZE queuety.job, queuety.history")
    page(db)


def test_a_piece_is_bounded_and_a_filter_that_has_an_index_uses_it(db):
    store(db, 10, status="'buried'")
    batch = db.value("""SELECT queuety_create_batch('[{"handler": "noop"}]')""")
    [member] = SqlWorker(db, ["noop"]).claim()
    store(db, 120_000, id="n + 1000000000")

    found = pages(db, payload=1)
    assert [job["id"] for piece in found for job in piece["jobs"]] == [1_000_000_001, 1]
    assert sum(piece["searched"] for piece in found) == 120_011
    assert max(piece["searched"] for piece in found) <= 101_000
    assert (found[0]["oldest_id"], found[0]["newest_id"]) == (1, 1_000_120_000)

    for before in (None, 2**63 - 1):
        assert cost_of(db, lambda before=before: page(db, before))[1] < 2000
    for filter, expected in [
        ({"batch_id": batch}, [member]),
        ({"status": "processing"}, [member]),
        ({"status": "pending"}, []),
        ({"status": "buried", "payload": 7}, [7]),
    ]:
        assert find(db, **filter) == expected
        assert cost_of(db, lambda filter=filter: pages(db, **filter))[1] < 100


def test_what_an_old_snapshot_keeps_counts_against_a_piece(db, user):
    store(db, 150_000)
    user.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    db.execute("DELETE FROM queuety.history WHERE id BETWEEN 2 AND 149999")
    assert page(db)["next"] > 40_000
    assert find(db) == [150_000, 1]


def test_sparse_ids_cost_no_more_pieces(db):
    store(db, 3000, id="n * 3000000000000000")
    assert [piece["searched"] for piece in pages(db, handler="absent")] == [3000]
    assert find(db, 1, payload=1) == [3_000_000_000_000_000]


def test_more_buried_jobs_than_the_index_gives_at_once_are_all_found(db):
    status = "CASE WHEN n % 10 > 0 THEN 'buried' ELSE 'completed' END"
    store(db, 9000, status=status, queue="CASE WHEN n % 3 > 0 THEN 'busy' ELSE 'q' || n % 50 END")
    for n in range(1, 9000, 397):
        found = pages(db, 100, status="buried", payload=n)
        assert [job["id"] for piece in found for job in piece["jobs"]] == ([n] if n % 10 else [])
    assert 8100 <= sum(piece["searched"] for piece in found) <= 9000


@pytest.mark.parametrize("status", ["completed", "buried"])
def test_large_payloads_end_a_piece_early_however_well_they_compress(db, status):
    padding = "repeat('x', CASE WHEN n % 10 = 0 THEN 8000000 ELSE 1 END)"
    store(db, 80, status=f"'{status}'", payload=f"jsonb_build_array(n % 4, {padding})")

    found = pages(db, status=status, payload=[0])
    assert [job["id"] for piece in found for job in piece["jobs"]] == list(range(80, 0, -4))
    assert max(piece["searched"] for piece in found) <= 30
    assert sum(piece["searched"] for piece in found) == 80

    starts = [job["payload_start"] for job in page(db, most=80)["jobs"]]
    assert starts[0].startswith('[0, "xxx') and starts[1] == '[3, "x"]'
    assert starts.count("(a large payload)") == 4
    records = db.value("SELECT queuety.find_job_records('{}', 80)")
    assert (len(records["jobs"]), records["next"]) == (10, 70)


def test_a_job_that_changes_tables_between_pieces_is_found_once(db):
    load(db, 6, max_attempts=1)
    worker = SqlWorker(db, ["noop"])
    ids = worker.claim(6)
    for id in ids[::2]:
        worker.fail(id)
    first = page(db, most=2)

    worker.complete(*ids[1::2])
    db.execute("SELECT queuety_retry(id) FROM unnest(%s::bigint[]) id", ids[::2])
    rest = page(db, first["next"])
    assert [job["id"] for job in first["jobs"] + rest["jobs"]] == ids[::-1]
