"""Made-up records for the checks of durable steps; test_checks.py runs them."""

from tests.chaos.handlers import digest


def row(table, **values):
    return table, values


def stored(time, name="s", kind="step", **facts):
    return row("chaos.step", job=1, name=name, kind=kind, time=time, **facts)


def called(time):
    return row("journal.step_call", job=1, name="s", pid=1, time=time)


def saw(time, result):
    return row("journal.outcome", job=1, name="s", pid=1, result=result, time=time)


def wrote(time, result="a"):
    return row("chaos.step_effect", job=1, name="s", result=result, time=time)


def rewound(time, is_whole=True):
    return row("chaos.rewind", job=1, name="s", is_whole=is_whole, time=time)


def sent(number, time, committed):
    facts = {"number": number, "result": str(number), "sending": number}
    commit = row("journal.commit", sending=number, began=time, time=committed)
    return [row("chaos.signal", job=1, name="vote", **facts), commit]


def received(name, result, **facts):
    return stored(9, name, "receive", signal="vote", result=result, **facts)


def began_to_wait(time):
    return row("journal.wait", job=1, name="s", seconds=2, time=time)


def slept_through(looks):
    return [row("chaos.sleeper", look=look, job=1, name="s") for look in looks]


def child(job, time):
    return row("chaos.child", job=job, parent=1, name="s", position=0, time=time)


def ended(job, time, status="completed", handler="child"):
    return row("chaos.forgotten", job=job, handler=handler, status=status, finished=time)


def joined(time, error=None):
    return stored(time, kind="run", error=error)


STEP, TRANSACTION = stored(2, result="a"), stored(2, kind="transaction", result="a")
STALE = row("chaos.departure", pid=1, time=1, had_lease=False)
VOTES = [*sent(1, 1, 2), *sent(2, 3, 4)]
TIMED_OUT = {"result": None, "error": "SignalTimeout"}
CHILD = child(2, 1)
SIGNAL = row("queuety.signal", job_id=1, sent_at="now", number=1, name="vote", value="1")

VIOLATIONS = {
    "repeated_steps: called again": [STEP, called(3)],
    "repeated_steps: long after a lost lease": [STEP, STALE, called(30)],
    "repeated_steps: twice after a retry": [STEP, rewound(3), stored(4), called(5)],
    "wrong_step_writes: twice": [TRANSACTION, wrote(1), wrote(3)],
    "wrong_step_writes: never": [TRANSACTION],
    "wrong_step_writes: without its step": [wrote(1)],
    "wrong_step_writes: another attempt's": [TRANSACTION, wrote(1, "b")],
    "wrong_replays: another value": [STEP, saw(3, "b")],
    "wrong_replays: before it was stored": [STEP, saw(1, "a")],
    "wrong_replays: a forgotten value": [STEP, rewound(3), saw(4, "a")],
    "wrong_replays: a run's results": [CHILD, ended(2, 2), joined(3), saw(4, "a"), saw(5, "b")],
    "wrong_signals: one skipped": [*VOTES, received("vote 1", "2")],
    "wrong_signals: one twice": [*VOTES, received("vote 1", "1"), received("vote 2", "1")],
    "wrong_signals: one that was rolled back": [received("vote 1", "1")],
    "wrong_signals: timed out": [*VOTES, received("vote 1", deadline=2.1, **TIMED_OUT)],
    "wrong_signals: past the deadline": [*VOTES, received("vote 1", "1", deadline=0.9)],
    "early_wakes: a sleep": [began_to_wait(1), stored(2.9, kind="sleep")],
    "early_wakes: after a retry": [
        began_to_wait(1),
        rewound(4),
        began_to_wait(5),
        stored(6, kind="sleep"),
    ],
    "missed_wakes: asleep": slept_through(range(17)),
    "wrong_children: twice": [CHILD, child(3, 2)],
    "wrong_children: twice in a plain retry": [CHILD, rewound(2, is_whole=False), child(3, 3)],
    "wrong_children: none": [joined(2)],
    "wrong_children: unfinished": [CHILD, joined(2), ended(2, 3)],
    "wrong_children: being retried": [CHILD, ended(2, 2, "buried"), child(2, 3), joined(4, "F")],
    "wrong_children: a burial ignored": [CHILD, ended(2, 2, "buried"), joined(3)],
    "wrong_children: a result lost": [CHILD, ended(2, 2), joined(3, "ResultLost")],
    "wrong_expiry: with steps": [STEP, ended(1, 3, "cancelled", "expiring_workflow")],
    "leftovers: a signal": [SIGNAL],
    "leftovers: a step": [
        row("queuety.step", job_id=1, started_at="now", number=1, result_bytes=0, name="s", kind="")
    ],
}
ALLOWED = {
    "a step that ran twice, and a replay": [called(0), called(1), STEP, saw(3, "a"), saw(4, "a")],
    "a step in a stale attempt": [STEP, STALE, called(3)],
    "a step that a failover lost": [row("chaos.loss", since=0, until=1), saw(0.5, "b"), STEP],
    "a transaction step, and its retry": [
        *[wrote(1), TRANSACTION, saw(2.5, "a"), rewound(3), called(4), wrote(4, "b")],
        *[stored(5, kind="transaction", result="b"), saw(6, "b")],
    ],
    "signals in order": [*VOTES, received("vote 1", "1", deadline=2.1), received("vote 2", "2")],
    "a commit that missed the deadline": [
        *VOTES,
        received("vote 1", deadline=1.5, **TIMED_OUT),
        received("vote 1 late", "1"),
    ],
    "a sleep with a resumption": [began_to_wait(1), began_to_wait(2.5), stored(3, kind="sleep")],
    "a wake that took a while": slept_through([*range(16), *range(17, 30)]),
    "a child's failure, and its retry": [
        *[CHILD, ended(2, 2, "buried"), joined(3, "JobFailed"), saw(3.5, digest("JobFailed"))],
        *[rewound(4, is_whole=False), child(2, 4), ended(2, 5), joined(6), saw(7, "a")],
    ],
    "children again after a retry from their step": [CHILD, rewound(2), child(3, 3)],
    "a late signal": [SIGNAL, row("queuety.wake_check", job_id=1, due_at="now", tries=0)],
}
