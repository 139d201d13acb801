"""Each check on made-up records: what it must find, and the edges that it must let pass."""

import psycopg
import pytest
from psycopg.types.json import Jsonb

from tests.chaos import checker, records, repair_cases, step_cases
from tests.chaos.handlers import digest
from tests.chaos.sabotage import SABOTAGES
from tests.chaos.step_cases import row
from tests.support.database import scratch_database
from tests.support.journal import note


@pytest.fixture(scope="module")
def shared_conn(server_dsn, template):
    with scratch_database(server_dsn, template) as dsn, psycopg.connect(dsn) as conn:
        records.install(conn)
        conn.commit()
        yield conn


@pytest.fixture
def conn(shared_conn):
    yield shared_conn
    shared_conn.rollback()


def ran(started, time, job=1, pid=1, number=1, **facts):
    return row(
        "journal.sign_of_life", job=job, pid=pid, number=number, started=started, time=time, **facts
    )


def ended(job=1, handler="plain", status="completed", **facts):
    facts["kept_until"] = 4
    return row("chaos.forgotten", job=job, handler=handler, status=status, attempts=1, **facts)


def use(time, units=1, earliest=None):
    return row("chaos.use", cap="c", job=1, units=units, earliest=earliest or time, time=time)


def placed(job, transaction=None, seen=10, holds=True):
    """It was dispatched when the transactions below `seen` had committed."""
    facts = {"transaction": str(transaction or 10 + job), "seen": f"{seen}:{seen}:"}
    return row("chaos.place", job=job, key="k", holds=holds, number=job, **facts)


def claimed(job, since, until):
    return [
        row("chaos.use", cap="k", job=job, units=units, time=time)
        for time, units in [(since, 1), (until, -1)]
    ]


def turn(job, since, until, status="completed"):
    return [*claimed(job, since, until), ended(job, status=status, finished=until)]


def departed(time, had_lease):
    return row("chaos.departure", pid=1, time=time, had_lease=had_lease)


def read(result):
    return row("journal.reading", job=1, reader="wait", time=3, result=result)


def perished(finished):
    """Its deadline was at 2."""
    facts = {"payload": '{"lifetime": 1}', "created": 1, "finished": finished}
    return ended(handler="perishable", status="cancelled", **facts)


def sighted(looks, caps=()):
    return [
        row("chaos.sighting", look=n, time=n, job=9, caps=list(caps), pid=1, slots=2) for n in looks
    ]


EXPECTED = row("chaos.expected", job=1, status="completed")
DONE = ran(1, 2, is_done=True, result="a")
EDGE = row("chaos.edge", parent=1, child=2)
GROUP, RATE = row("chaos.cap", name="c", most=2), row("chaos.cap", name="c", most=2, seconds=1)
OVERLAP = [ran(11, 13), ran(12, 14, pid=2)]
LOSS = row("chaos.loss", since=11.5, until=11.9)
LATE = "returns_after_commit"
FOLLOW_UP = row("chaos.follow_up", handler="on_finish", subject=7, times=1)
CALLBACK = ended(2, "on_finish", payload='{"batch_id": 7}', created=5)
IN_TURN, AT_ONCE = [placed(1), placed(2, seen=12)], [placed(1), placed(2)]
GOES_ON = [placed(1, holds=False), placed(2, seen=12), *turn(1, 1, 2, "buried")]

VIOLATIONS = {
    "lost: gone": [EXPECTED, DONE],
    "lost: never ran": [EXPECTED, ended()],
    "lost: ended twice": [EXPECTED, DONE, ended(), ended()],
    "lost: ended otherwise": [EXPECTED, DONE, ended(status="cancelled")],
    "lost: a replacement": [row("chaos.expected", job=1, payload="2"), DONE, ended(payload="1")],
    "early: beside its parent": [EDGE, DONE, ran(1.5, 3, job=2)],
    "exceeded_limits: a group": [GROUP, use(1), use(2), use(3)],
    "exceeded_limits: a budget": [GROUP, use(1), use(2, units=2)],
    "exceeded_limits: a rate": [RATE, use(1.5), use(2), use(2.4)],
    "exceeded_limits: a rate's cost": [RATE, use(1.5), use(2, units=2)],
    "exceeded_limits: beside a job above the rate": [RATE, use(1.5, units=3), use(2)],
    "out_of_order: after a commit": [*IN_TURN, *turn(2, 1, 2), *turn(1, 3, 4)],
    "out_of_order: in a transaction": [placed(1), placed(2, 11), *turn(2, 1, 2), *turn(1, 3, 4)],
    "out_of_order: past one that never ran": [*IN_TURN, *turn(2, 1, 2)],
    "out_of_order: at once": [*AT_ONCE, *turn(1, 1, 3), *turn(2, 2, 4)],
    "out_of_order: between attempts": [*AT_ONCE, *claimed(2, 1, 2), *turn(1, 3, 4), *turn(2, 5, 6)],
    "out_of_order: past a burial": [*IN_TURN, *turn(1, 1, 2, "buried"), *turn(2, 3, 5)],
    "out_of_order: a retry beside another": [*GOES_ON, *turn(2, 3, 6), *turn(1, 5, 7)],
    "overlaps: in two processes": OVERLAP,
    "overlaps: after its process was retired": [*OVERLAP, departed(11.5, had_lease=True)],
    "overlaps: in one process after a failover": [ran(11, 13), ran(12, 14), LOSS],
    "wrong_results: changed": [DONE, ended(result="b")],
    "wrong_results: an earlier attempt's": [
        ran(1, 2, number=0, result="b"),
        DONE,
        ended(result="b"),
    ],
    "wrong_results: missing": [DONE, ended(handler="returns"), departed(2.5, had_lease=True)],
    "wrong_results: never delivered": [DONE, ended(handler=LATE)],
    "wrong_results: read too soon": [DONE, ended(handler=LATE, result="a"), read(None)],
    "wrong_follow_ups: none": [FOLLOW_UP],
    "wrong_follow_ups: two": [FOLLOW_UP, CALLBACK, CALLBACK],
    "wrong_follow_ups: too soon": [FOLLOW_UP, CALLBACK, ended(batch=7, finished=6)],
    "wrong_expiry: claimed late": [row("chaos.timed_claim", job=1, time=2.1, deadline=2)],
    "wrong_expiry: cancelled early": [perished(finished=1.9)],
    "idle_workers: idle": sighted(range(17)),
    "idle_workers: one long job": [*sighted(range(17)), ran(-1, 20)],
    "idle_workers: an unused limit": [*sighted(range(17), "c"), use(-2), use(-1, units=-1)],
    **step_cases.VIOLATIONS,
    **repair_cases.VIOLATIONS,
}
ALLOWED = {
    "a job that ran": [EXPECTED, DONE, ended(result="a"), read("a")],
    "a retried burial": [EXPECTED, DONE, ended(status="buried", finished=1), ended(finished=2)],
    "a child after its parent": [EDGE, DONE, ran(2.5, 3, job=2)],
    "a full group": [GROUP, use(1), use(2), use(3, units=-1), use(3)],
    "a full window": [RATE, use(1), use(1.5), use(2)],
    "a job above the rate, alone": [RATE, use(1), use(2, units=3), use(3)],
    "a line": [*IN_TURN, *claimed(1, 1, 2), *turn(1, 3, 4), *turn(2, 5, 6)],
    "overlapping transactions": [*AT_ONCE, *turn(2, 1, 2), *turn(1, 3, 4)],
    "a cancelled job in front": [*IN_TURN, ended(status="cancelled", finished=1), *turn(2, 2, 3)],
    "a purged burial": [*IN_TURN, *turn(1, 1, 2, "buried"), *turn(2, 5, 6)],
    "a retry at the back": [*GOES_ON, *turn(2, 3, 4), *turn(1, 5, 6)],
    "a claim that was slow to be written": [RATE, use(1.5, earliest=1), use(1.6), use(2.1)],
    "a retry": [ran(1, 2), ran(2.1, 3)],
    "a worker that lost its lease": [*OVERLAP, departed(11.5, had_lease=False)],
    "a claim that a failover lost": [*OVERLAP, LOSS],
    "a death after the commit": [
        DONE,
        ended(handler=LATE),
        departed(2.5, had_lease=True),
        read(None),
    ],
    "a stop after the commit": [ran(1, 2, is_done=True), ended(handler=LATE), read(None)],
    "a callback": [FOLLOW_UP, CALLBACK, ended(batch=7, finished=4)],
    "a claim in time": [
        row("chaos.timed_claim", job=1, time=1.9, deadline=2),
        perished(finished=2),
    ],
    "a short wait": sighted(range(16)),
    "a wait that a fault broke": sighted([*range(10), *range(11, 21)]),
    "a full worker": [*sighted(range(17)), ran(-1, 20), ran(-1, 20, job=2)],
    "a limit that is held": [*sighted(range(17), "c"), use(-2)],
    "a limit that is in use": [*sighted(range(17), "c"), use(3), use(4, units=-1)],
    **step_cases.ALLOWED,
    **repair_cases.ALLOWED,
}


def failed_checks(conn, rows):
    for table, values in rows:
        placeholders = ", ".join(f"%({name})s" for name in values)
        conn.execute(f"INSERT INTO {table} ({', '.join(values)}) VALUES ({placeholders})", values)
    conn.execute("REFRESH MATERIALIZED VIEW chaos.attempt; SET jit = off")
    return {name for name in checker.CHECKS if checker.violations(conn, name)[0]}


@pytest.mark.parametrize("case", VIOLATIONS)
def test_a_violation_fails_its_check_alone(conn, case):
    assert failed_checks(conn, VIOLATIONS[case]) == {case.partition(":")[0]}


@pytest.mark.parametrize("case", ALLOWED)
def test_what_the_guarantees_allow_fails_no_check(conn, case):
    assert failed_checks(conn, ALLOWED[case]) == set()


@pytest.mark.parametrize("name", SABOTAGES)
def test_a_sabotage_still_fits_the_schema(conn, name):
    conn.execute(SABOTAGES[name].sql)
    assert SABOTAGES[name].check in checker.CHECKS


def test_python_and_sql_agree_on_a_digest(conn):
    value = [1, 0.1, 'é"\\', None]
    query = "SELECT md5(%s::text)"
    assert conn.execute(query, [Jsonb(value)]).fetchone() == (digest(value),)


def test_a_torn_line_of_the_journal_costs_no_other(conn, journal):
    journal.path.write_text('{"event": "error", "sou')
    note("error", source="a test", message="whole \\ and \t")
    records.load_journal(conn, journal)
    assert conn.execute("TABLE journal.error").fetchall() == [("a test", "whole \\ and \t")]
