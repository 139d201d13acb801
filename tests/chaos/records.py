"""Installing the records, and bringing the journal into them. The checks can then be queries."""

from pathlib import Path

LINE_START = b'{"event"'


def install(conn):
    for name in ("records.sql", "step_records.sql", "repair_records.sql"):
        conn.execute(Path(__file__).with_name(name).read_text())


def load_journal(conn, journal):
    """Replaces what was loaded before. It streams, since there is a line for each attempt."""
    conn.execute("CREATE TEMPORARY TABLE line (entry jsonb)")
    with journal.path.open("rb") as lines, conn.cursor().copy("COPY line FROM STDIN") as copy:
        for line in lines:
            # A write that SIGKILL cut short leaves a fragment, which the next line then follows.
            if line.endswith(b"\n"):
                copy.write_row([line[line.rindex(LINE_START) :].decode()])
    events = conn.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'journal'").fetchall()
    for (event,) in events:
        conn.execute(f"""TRUNCATE journal.{event};
            INSERT INTO journal.{event} SELECT fields.*
            FROM line, jsonb_populate_record(NULL::journal.{event}, entry) fields
            WHERE entry ->> 'event' = '{event}'""")
    conn.execute("DROP TABLE line")


def prepare_for_checks(conn):
    conn.execute("SET work_mem = '64MB'; SET jit = off")
    conn.execute("REFRESH MATERIALIZED VIEW chaos.attempt; ANALYZE")
