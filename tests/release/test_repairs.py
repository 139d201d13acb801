"""`migrate` mends what the release's faults have left in a database."""

import psycopg
import pytest

from tests.support.database import SqlWorker

LIMIT = 6


def claim(db, key, jobs):
    """Dispatches so many jobs in this window, and returns how many may start."""
    for _ in range(jobs):
        options = "rate_limit => %s, rate_window => '1 h', rate_key => %s"
        db.execute(f"SELECT queuety_dispatch(%s, {options})", key, LIMIT, key)
    return len(SqlWorker(db, [key]).claim(100))


def lose_window(db, key):
    """As when the release's maintain() found two entries expired, while a claim added the third."""
    assert claim(db, key, 3) == 3
    db.execute("DELETE FROM queuety.rate_entry WHERE key = 'key ' || %s AND number < 3", key)
    db.execute("DELETE FROM queuety.rate_window WHERE key = 'key ' || %s", key)


def test_rate_windows_that_lost_their_row_work_again_and_count_every_claim(old_db, command):
    claim(old_db, "healthy", 2)
    lose_window(old_db, "still missing")
    lose_window(old_db, "begun again")
    claim(old_db, "begun again", 2)
    with pytest.raises(psycopg.errors.UniqueViolation, match="rate_entry_pkey"):
        claim(old_db, "begun again", 1)

    waiting = "'h', rate_limit => 1, rate_window => '7 days', rate_key => 'weekly', queue => 'idle'"
    lose_window(old_db, "weekly")
    old_db.execute(f"SELECT queuety_dispatch({waiting})")

    command("migrate")
    old_db.execute("SELECT queuety.maintain()")
    assert (
        old_db.value("SELECT longest FROM queuety.rate_window WHERE key = 'key weekly'").days == 7
    )

    room = {key: claim(old_db, key, 10) for key in ("healthy", "still missing", "begun again")}
    assert room == {"healthy": LIMIT - 2, "still missing": LIMIT - 1, "begun again": LIMIT - 3}


def test_a_published_database_can_be_purged(old_db, command):
    old_db.execute("CREATE PUBLICATION everything FOR ALL TABLES")
    old_db.execute("SELECT queuety_cancel(queuety_dispatch('h'))")
    with pytest.raises(psycopg.Error, match="replica identity"):
        old_db.execute("SELECT queuety_purge('0')")
    command("migrate")
    assert old_db.value("SELECT queuety_purge('0')") == 1
