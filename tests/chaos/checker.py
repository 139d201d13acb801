"""Runs the checks. Each file of checks/ is a query, and each row that it returns is a violation."""

from dataclasses import dataclass
from pathlib import Path

import psycopg

from tests.chaos import records

CHECKS = {path.stem: path for path in sorted(Path(__file__).with_name("checks").glob("*.sql"))}
EXAMPLES = 5

# These cannot fail a run. They show that the checks had something to look at.
FIGURES = {
    "jobs": "SELECT count(*) FROM chaos.expected",
    "ran twice": """SELECT count(*) FROM (
        SELECT FROM chaos.attempt GROUP BY job HAVING count(done) > 1) repeated""",
    "ticks": "SELECT count(*) FROM chaos.ending WHERE handler = 'tick'",
    "callbacks and hooks": "SELECT coalesce(sum(times), 0) FROM chaos.follow_up",
    "uses of limits": "SELECT count(*) FROM chaos.use WHERE units > 0",
    "jobs in order": "SELECT count(*) FROM chaos.place",
    "expired": """SELECT count(*) FROM chaos.ending
        WHERE handler LIKE 'perishable%' AND status = 'cancelled'""",
    "results read": "SELECT count(*) FROM journal.reading",
    "steps stored": "SELECT count(*) FROM chaos.step",
    "outcomes seen": "SELECT count(*) FROM journal.outcome",
    "signals received": "SELECT count(*) FROM chaos.step WHERE kind = 'receive' AND error IS NULL",
    "signals timed out": "SELECT count(*) FROM chaos.step WHERE error = 'SignalTimeout'",
    "children": "SELECT count(DISTINCT job) FROM chaos.child",
    "steps forgotten": "SELECT count(*) FROM chaos.rewind",
    "skipped": "SELECT count(*) FROM chaos.repair WHERE action = 'skip'",
    "discarded": "SELECT count(*) FROM chaos.repair WHERE action = 'discard'",
    "made due": "SELECT count(*) FROM chaos.repair WHERE action = 'run_now'",
    "rerun": "SELECT count(*) FROM chaos.repair WHERE action = 'rerun'",
    "attempts after an edit": "SELECT count(*) FROM journal.payload WHERE version > 0",
    "deleted by retention": "SELECT count(*) FROM chaos.forgotten",
    "leases lost": "SELECT count(*) FROM chaos.departure WHERE NOT had_lease",
}


@dataclass
class Findings:
    figures: dict[str, int]
    violations: dict[str, tuple[int, list]]  # for each check, how many, and the first few

    @property
    def failed(self):
        return {name for name, (count, _) in self.violations.items() if count}

    def __str__(self):
        lines = [", ".join(f"{name}: {count:,}" for name, count in self.figures.items())]
        for name, (count, examples) in self.violations.items():
            lines.append(f"{name.replace('_', ' ')}: {count:,}")
            lines += [f"    {example}" for example in examples]
        return "\n".join(lines)


def violations(conn, name):
    rows = conn.execute(f"""WITH found AS MATERIALIZED ({CHECKS[name].read_text()})
        SELECT (SELECT count(*) FROM found), to_json(found)::text FROM found LIMIT {EXAMPLES}""")
    rows = rows.fetchall()
    return rows[0][0] if rows else 0, [example for _, example in rows]


def check(dsn, journal, names=CHECKS):
    with psycopg.connect(dsn, autocommit=True) as conn:
        records.load_journal(conn, journal)
        records.prepare_for_checks(conn)
        return Findings(
            {name: conn.execute(query).fetchone()[0] for name, query in FIGURES.items()},
            {name: violations(conn, name) for name in names},
        )
