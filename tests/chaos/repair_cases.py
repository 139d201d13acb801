"""Made-up records for the checks of an operator's actions; test_checks.py runs them."""

from tests.chaos.step_cases import row


def repaired(action, time=2, **facts):
    return row("chaos.repair", job=1, action=action, time=time, **facts)


def started(time, job=1):
    return row("journal.sign_of_life", job=job, pid=1, number=1, started=time, time=time)


def given(version, time):
    return row("journal.payload", job=1, pid=1, started=time, version=version)


def member(job, status, finished=1):
    return row("chaos.forgotten", job=job, batch=7, status=status, finished=finished)


def counted(completed=0, buried=0, cancelled=0):
    counts = {"completed": completed, "buried": buried, "cancelled": cancelled}
    return row("chaos.forgotten_batch", batch=7, total=2, **counts)


EDIT = repaired("set_payload", version=5)
LOST_LEASE = row("chaos.departure", pid=1, time=1, had_lease=False)
EDGE = row("chaos.edge", parent=1, child=2)
COMPLETED = [row("chaos.expected", job=1, status="completed"), member(1, "completed")]
ONE_SKIPPED = [member(1, "buried"), member(1, "completed", 2), member(2, "completed")]

VIOLATIONS = {
    "wrong_repairs: ran after a skip": [repaired("skip"), started(3)],
    "wrong_repairs: ran after a discard": [repaired("discard"), started(3)],
    "wrong_repairs: an old payload": [EDIT, given(4, 3)],
    "wrong_counts: still buried": [*ONE_SKIPPED, counted(completed=1, buried=1)],
    "wrong_counts: counted twice": [*ONE_SKIPPED, counted(completed=2, buried=1)],
    "early: before its parent was skipped": [EDGE, repaired("skip"), started(1, job=2)],
    "early: after its parent was discarded": [EDGE, repaired("discard"), started(3, job=2)],
    "lost: only made due": [*COMPLETED, repaired("run_now")],
}
ALLOWED = {
    "a skipped job that never ran": [*COMPLETED, repaired("skip")],
    "an attempt before a skip": [repaired("skip"), started(1)],
    "a stale attempt after a skip": [repaired("skip"), started(3), LOST_LEASE],
    "a child after a skip": [EDGE, repaired("skip"), started(3, job=2)],
    "payloads around an edit": [EDIT, given(4, 1), given(5, 3), given(6, 4)],
    "a stale attempt's old payload": [EDIT, given(4, 3), LOST_LEASE],
    "a skipped member": [*ONE_SKIPPED, counted(completed=2)],
}
