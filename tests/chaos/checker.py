"""Compares what was committed with what the handlers say they did."""

from collections import Counter
from dataclasses import dataclass

import psycopg


@dataclass
class Findings:
    jobs: int
    lost: int  # gone, or finished in the wrong way or without having run
    stuck: int
    early: int  # ran before its parent
    duplicated_effects: int
    ran_twice: int

    @property
    def is_clean(self):
        return not (self.lost or self.stuck or self.early or self.duplicated_effects)


def check(dsn, journal):
    records = journal.entries("done")
    runs = Counter(record.id for record in records)
    first_done = {record.id: record.at for record in sorted(records, key=lambda r: -r.at)}
    with psycopg.connect(dsn) as connection:
        effects = dict(connection.execute("SELECT job_id, count(*) FROM effect GROUP BY job_id"))
        jobs = connection.execute("""SELECT id, c.handler, c.parent, j.status
            FROM committed c LEFT JOIN queuety_jobs j USING (id)""").fetchall()

    findings = Findings(len(jobs), 0, 0, 0, 0, sum(count > 1 for count in runs.values()))
    for id, handler, parent, status in jobs:
        planned = "buried" if handler == "hopeless" else "completed"
        if status in ("pending", "processing"):
            findings.stuck += 1
        elif (
            status != planned or not runs[id] or (handler == "transactional" and id not in effects)
        ):
            findings.lost += 1
        elif parent and first_done[id] < first_done.get(parent, float("inf")):
            findings.early += 1
        findings.duplicated_effects += effects.get(id, 0) > 1
    return findings
