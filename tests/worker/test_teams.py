"""A lone job costs idle workers one claim, and no wake-up is lost for that."""

import json
import math
import signal

import psycopg
import pytest

from queuety_pg.database import queries
from queuety_pg.running.protocol import Reply
from queuety_pg.worker.wake_ups import WakeUps
from tests.support.database import SqlWorker
from tests.support.exchanges import COUNT_CALLS
from tests.support.waiting import until

GROUP = {"concurrency_group": "g", "concurrency_limit": 1}


class Member:
    """The worker's own rules for waking, without its threads and its clock."""

    def __init__(self, fleet, handlers, slots):
        self.fleet, self.slots = fleet, slots
        self.wake_ups = WakeUps(["default"], answer_time=lambda: 0.05)
        self.wake_ups.worker_id = self.id = SqlWorker(fleet.db, handlers).id
        self.keys = {"joins_team": True}
        self.cursor, self.held, self.is_frozen = {}, {}, False

    def due_at(self):
        if self.is_frozen:
            return math.inf
        if len(self.held) < self.slots:
            return self.wake_ups.claim_at
        return self.fleet.now if self.wake_ups.is_awaited(self.fleet.now) else math.inf

    def exchange(self, completed=()):
        now, tokens = self.fleet.now, [self.held.pop(id) for id in completed]
        keys = self.wake_ups.begin_claim(now, bool(completed)) | self.keys
        slots, cursor = self.slots - len(self.held), json.dumps(self.cursor | keys)
        call = queries.exchange(self.id, slots, 0, cursor, (completed, tokens, [], {}), [])
        reply = call.returning(Reply).decode(self.fleet.db.value(call.sql, *call.parameters))
        self.cursor = json.loads(bytes(reply.cursor)) | {"bookmarks": {}}
        self.held |= {job.id: reply.claim for job in reply.jobs}
        self.wake_ups.note_reply(reply, now, poll_interval=math.inf)


class Fleet:
    def __init__(self, db, listener):
        self.db, self.listener = db, listener
        self.now, self.members, self.heard = 0.0, [], []
        self.seconds_skipped = 0  # added to the server's clock in answers
        listener.execute("LISTEN queuety_jobs; LISTEN queuety_room; LISTEN queuety_team")

    def add(self, count, handlers=("h",), slots=10):
        added = [Member(self, handlers, slots) for _ in range(count)]
        self.members += added
        self.run()
        return added

    def deliver(self):
        self.db.execute("NOTIFY queuety_team, 'end'")
        notes = []
        while not notes or notes[-1].payload != "end":
            notes += self.listener.notifies(stop_after=1)
        self.heard += notes[:-1]
        for channel, payload, backend in notes[:-1]:
            answer = json.loads(payload) if '"answers"' in payload else None
            heard = answer and json.dumps(answer | {"at": answer["at"] + self.seconds_skipped})
            for member in self.members:
                member.wake_ups.hear(channel, heard or payload, backend, self.now)

    def run(self, seconds=1):
        """Returns the number of claims. Members that are due together claim without a pause."""
        claims, end = 0, self.now + seconds
        self.deliver()
        while (due_at := min(member.due_at() for member in self.members)) <= end:
            self.now = max(self.now, due_at)
            for member in [member for member in self.members if member.due_at() <= self.now]:
                member.exchange()
                claims += 1
            self.deliver()
        self.now = end
        return claims

    def holder(self, job_id):
        return next((member for member in self.members if job_id in member.held), None)

    def named(self):
        """The member that the latest ticket tells to claim first."""
        self.deliver()
        [id] = json.loads(self.heard[-2].payload)["first"].values()
        return next(member for member in self.members if member.id == id)


@pytest.fixture
def fleet(db, dsn):
    with psycopg.connect(dsn, autocommit=True) as listener:
        yield Fleet(db, listener)


def test_a_lone_job_costs_twenty_idle_workers_one_claim_whatever_makes_it_ready(app, db, fleet):
    fleet.add(20)
    first = app.dispatch("h", **GROUP)
    assert (fleet.run(0), fleet.run()) == (1, 0)
    second = app.dispatch("h", **GROUP)
    assert fleet.run() == 1 and not fleet.holder(second)
    db.execute("SELECT queuety.complete(%s, %s)", first, fleet.holder(first).held.pop(first))
    assert (fleet.run(0), fleet.run()) == (1, 0)
    assert fleet.holder(second)


@pytest.mark.parametrize("keeper_freezes", [False, True])
def test_a_delayed_job_costs_one_claim_more_when_it_falls_due(app, db, fleet, keeper_freezes):
    fleet.add(20)
    job_id = app.dispatch("h", delay=3600)
    keeper = fleet.named()
    assert fleet.run(3000) == 1
    keeper.is_frozen = keeper_freezes
    db.make_due()
    fleet.seconds_skipped = 3600
    assert fleet.run(1000) == 1
    assert (fleet.holder(job_id) is keeper) != keeper_freezes and fleet.holder(job_id)


def test_others_step_in_for_members_that_do_not_answer(app, fleet):
    members = fleet.add(20)
    job_id = app.dispatch("h")
    fleet.named().is_frozen = True
    assert (fleet.run(0), fleet.run(0.15)) == (0, 1) and fleet.holder(job_id)

    for member in members:
        member.is_frozen = member is not members[7]
    ids = [app.dispatch("h") for _ in range(3)]
    fleet.run(0.15)
    assert set(ids) <= set(members[7].held)


def test_a_member_without_room_hands_over_at_once(app, fleet):
    fleet.add(20)
    job_id = app.dispatch("h")
    fleet.named().slots = 0
    assert (fleet.run(0), fleet.run()) == (2, 0) and fleet.holder(job_id)


def test_a_worker_that_has_stopped_listening_is_not_named(app, fleet):
    for member in fleet.add(12)[2:]:
        member.keys, member.is_frozen = {}, True
        member.exchange()
    for _ in range(5):
        job_id = app.dispatch("h")
        assert fleet.run(0) == 1 and fleet.holder(job_id)


def test_an_answer_does_not_cover_a_job_that_came_after_its_claim_began(app, db, fleet):
    fleet.add(5)
    app.dispatch("h")
    first = fleet.named()
    with db.connection.transaction():
        first.exchange()
        late = app.dispatch("h")
    first.is_frozen = True
    fleet.run()
    assert fleet.holder(late)


def test_a_ticket_never_replaces_the_notification_of_a_later_transaction(app, dsn, fleet):
    app.dispatch("h", unique_key="k", delay=3600)
    [stays] = fleet.add(1)
    with psycopg.connect(dsn) as conn:
        app.dispatch("h", unique_key="k", conn=conn)  # notifies now, when there is no team
        [leaves] = fleet.add(1)
        app.dispatch("h", conn=conn)  # and again at the commit, when there is one
        conn.commit()
        fleet.db.execute("DELETE FROM queuety.worker WHERE id = %s", leaves.id)
        leaves.is_frozen = True
        fleet.run()
        job_id = app.dispatch("h", conn=conn)
    fleet.run()
    assert job_id in stays.held


def test_a_message_that_is_nested_too_deeply_is_ignored(app, db, fleet):
    fleet.add(2)
    db.execute("SELECT pg_notify('queuety_team', %s)", '{"x":' + "[" * 7900)
    job_id = app.dispatch("h")
    assert fleet.run() == 1 and fleet.holder(job_id)


@pytest.mark.parametrize("slots", [1, 3])
def test_many_jobs_in_one_commit_fill_every_worker_without_a_wait(app, fleet, slots):
    fleet.add(8, slots=slots)
    app.batch(["h"] * 30)
    fleet.run(0)
    assert [len(member.held) for member in fleet.members] == [slots] * 8


def test_each_set_of_handlers_is_asked_and_other_workers_get_the_usual_payload(app, db, fleet):
    fleet.add(5, ["h"])
    fleet.add(5, ["h", "rare"])
    SqlWorker(db, ["elsewhere"]).claim()
    fleet.run()
    fleet.heard.clear()
    ids = app.batch(["unknown", "rare", "elsewhere"])
    assert (fleet.run(0), fleet.run()) == (2, 0) and fleet.holder(ids[1])
    assert [note.payload for note in fleet.heard if note.channel == "queuety_jobs"] == ["default"]

    db.execute("NOTIFY queuety_team, '{\"first\": 3}'; NOTIFY queuety_jobs, 'default'")
    assert fleet.run(0) == 10


def test_room_is_announced_only_to_sleepers_that_the_reporters_claim_does_not_cover(app, db, fleet):
    def rooms_announced_by_a_report():
        fleet.heard.clear()
        [holder] = [member for member in fleet.members if member.held]
        holder.exchange(list(holder.held))
        assert holder.held and fleet.run() == 0
        return [note.channel for note in fleet.heard].count("queuety_room")

    app.batch([{"handler": "h", **GROUP}] * 5)
    fleet.add(1)
    assert rooms_announced_by_a_report() == 0
    fleet.add(3)
    assert rooms_announced_by_a_report() == 0
    SqlWorker(db, ["h"]).claim()
    assert rooms_announced_by_a_report() == 1


def test_real_processes_take_turns_and_outlast_frozen_ones(app, db, start_worker):
    db.execute(COUNT_CALLS)
    supervisor = start_worker("basic", "--workers", 4, QUEUETY_POLL_INTERVAL=600)
    db.wait_until_asleep(workers=4)

    def count_woken():
        db.execute("DELETE FROM call")
        db.wait_for(app.dispatch("noop"))
        return db.value("SELECT count(DISTINCT worker_id) FROM call")

    # On a busy machine, others step in whenever the one that was named is slow to answer.
    until(lambda: all(count_woken() == 1 for _ in range(3)))

    for child in supervisor.children()[1:]:
        child.send_signal(signal.SIGSTOP)
    for _ in range(5):
        db.wait_for(app.dispatch("noop"))
