"""What the release stored opens whole after `migrate`, and its jobs then run."""

import json
from datetime import date

from queuety_pg import Queuety
from tests.support.waiting import until

TABLES = """SELECT table_schema || '.' || table_name, string_agg(quote_ident(column_name), ', ')
    FROM information_schema.columns WHERE table_schema IN ('queuety', 'public') GROUP BY 1"""
SEQUENCES = "SELECT sequencename, last_value FROM pg_sequences ORDER BY 1"
ADDED_TO_INSPECT = {
    "batch_id": None,
    "snoozes": 0,
    "is_suspended": False,
    "steps": [],
    "step_count": 0,
    "signals": [],
    "signal_count": 0,
    "is_batch_cancelled": False,
    "blocker": None,
    "worker": None,
    "actions": [],
    "action_count": 0,
}


def read_rows(db, columns_by_table):
    return {
        table: db.rows(f"SELECT ROW({columns})::text FROM {table} ORDER BY 1")
        for table, columns in columns_by_table.items()
    }


def test_every_kind_of_row_survives_and_the_jobs_run(
    release, old_db, cli, command, start_worker, journal
):
    ids = json.loads(release.run("tests.release.fill"))
    tables = dict(old_db.rows(TABLES)) | {"queuety.installation": "api_schema, retention"}
    rows, sequences = read_rows(old_db, tables), old_db.rows(SEQUENCES)
    assert [table for table in tables if not rows[table]] == []
    reads = [("inspect", ids[name]) for name in ("completed", "buried", "backing off")]
    reads += [("list", "--limit", 100), ("schedule", "list"), ("budget",)]
    answers = [json.loads(release.command(*read, "--json")) for read in reads]

    cli("migrate")  # in a process of its own, which has no job classes to publish

    assert read_rows(old_db, tables) == rows
    assert set(old_db.rows(SEQUENCES)) >= set(sequences)
    for read, answer in zip(reads, answers, strict=True):
        expected = answer | ADDED_TO_INSPECT if read[0] == "inspect" else answer
        if read[0] == "list":
            expected = [job | {"is_suspended": False} for job in answer]
        now = with_keys_of(expected, json.loads(command(*read, "--json")))
        assert without_reasons(now) == without_reasons(expected)

    with Queuety() as app:
        payload = app.get(ids["plain"]).payload
        assert app.get(ids["completed"]).result == payload and payload["numbers"] == [2**70, 0.1]
        assert app.dispatch("echo", {"n": 1}, unique=True) == ids["unique"]
        app.resume("paused")
        app.retry(ids["buried"])
        old_db.make_due()
        journal.open_gate("main")
        start_worker("tests.release.app:app", "--queue", "*")
        until(lambda: old_db.rows("SELECT id FROM queuety.job") == [(ids["behind the window"],)])

        unusual = {"cancelled": "cancelled", "cancelled while running": "cancelled"}
        unusual |= {"behind the window": "pending"}  # the release's claims still count
        statuses = {name: app.get(id).status for name, id in ids.items()}
        assert statuses == dict.fromkeys(ids, "completed") | unusual
        assert app.get(ids["buried"]).result == 2030
        assert app.get(ids["successor"]).result == "new"
        assert app.get_batch(1).completed == 2

    results = [row.result for row in old_db.rows("SELECT result FROM queuety_jobs")]
    assert results.count("then") == results.count("finally") == 1
    assert journal.entries("failed", due=str(date(2031, 1, 1)))


def with_keys_of(expected, answer):
    """Answers may gain keys."""
    if isinstance(expected, list):
        return [with_keys_of(*pair) for pair in zip(expected, answer, strict=True)]
    return {key: answer[key] for key in expected}


def without_reasons(answer):
    """Why a job waits depends on whether the killed worker's lease has run out yet."""
    return answer | {"waiting_because": None} if isinstance(answer, dict) else answer
