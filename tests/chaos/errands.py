"""What people do to jobs with steps: they signal, cancel and retry them."""

import time

from psycopg.types.json import Jsonb

from tests.chaos.handlers import digest
from tests.chaos.workflows import PERMISSION
from tests.support.journal import note

# A signal is sent only once the one before it has committed, so their order is known.
TAKE_ERRANDS = """DELETE FROM chaos.errand WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM chaos.errand e WHERE due <= clock_timestamp() AND NOT EXISTS (
            SELECT FROM chaos.errand earlier
            WHERE (earlier.job, earlier.signal) = (e.job, e.signal) AND earlier.number < e.number)
        ORDER BY due LIMIT 20 FOR UPDATE SKIP LOCKED))
    RETURNING job, signal, number"""
BURIED_WORKFLOWS = """SELECT id FROM queuety.history
    WHERE status = 'buried' AND handler = 'retried_workflow'"""


def run_errands(work, seconds):
    """In a transaction that stays open for so long. What it rolls back is done again later."""
    sending = work.random.getrandbits(60)
    errands = work.conn.execute(TAKE_ERRANDS).fetchall()
    for job, signal, number in errands:
        if signal:
            send(work, job, signal, number, sending)
        else:
            work.conn.execute("SELECT queuety_cancel(%s)", [job])
    if errands:
        time.sleep(seconds)
        if work.random.random() < 0.2:
            work.conn.rollback()
        else:
            began = time.time()
            work.conn.commit()
            note("commit", sending=sending, began=began, time=time.time())


def send(work, job, signal, number, sending):
    value = [signal, number, sending]
    work.conn.execute(
        "INSERT INTO chaos.signal VALUES (%s, %s, %s, %s, %s)",
        [job, signal, number, digest(value), sending],
    )
    work.conn.execute("SELECT queuety_signal(%s, %s, %s)", [job, signal, Jsonb(value)])


def retry_workflows(work):
    """A crash can bury a retried job anywhere, so the steps that it has stored decide how."""
    stored = """SELECT name, kind, error IS NOT NULL FROM queuety_steps
        WHERE job_id = %s AND finished_at IS NOT NULL ORDER BY finished_at"""
    for job in work.column(BURIED_WORKFLOWS):
        steps = work.conn.execute(stored, [job]).fetchall()
        if (PERMISSION, "receive", True) in steps:
            names = [name for name, _, _ in steps[work.random.randrange(len(steps)) :]]
            send(work, job, PERMISSION, 1, None)
            work.conn.execute("SELECT queuety_retry_from_step(%s, %s)", [job, names[0]])
            note_rewinds(work, job, names, is_whole=True)
        else:
            work.conn.execute("SELECT queuety_retry(%s)", [job])
            if ("uncaught", "run", True) in steps:
                note_rewinds(work, job, ["uncaught"], is_whole=False)
        work.conn.commit()


def note_rewinds(work, job, names, is_whole):
    work.conn.execute(
        """INSERT INTO chaos.rewind
        SELECT %s, unnest(%s::text[]), %s, chaos.epoch(clock_timestamp())""",
        [job, names, is_whole],
    )
