"""The SQL functions, driven at random beside a simple model of what they should do."""

import os

import psycopg
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from psycopg.types.json import Jsonb

from tests.sql.model.jobs import UNFINISHED, Jobs
from tests.sql.model.limits import Limits
from tests.sql.model.workers import CheckedWorker

# `make model` sets these. The suite keeps to one seed, so that only the code decides its outcome.
SEED = int(os.environ.get("QUEUETY_TEST_SEED", "1"))
EXAMPLES = int(os.environ.get("QUEUETY_TEST_EXAMPLES", "60"))

# Time passes in whole steps, and everything falls due halfway through one. The real seconds that an
# example takes then decide nothing.
STEP = 1000
SHORT, LONG = 500, 1500

PUBLISHED = {"rated": {"rate_limit": 2, "rate_window": SHORT}}
HANDLERS = ["first", "second", "rated"]
QUEUES = ["default", "other"]
# Each is a worker's handlers and queues. The first can run any job.
WORKERS = [(HANDLERS, None), (HANDLERS, ["default"]), (["first", "rated"], ["other", "default"])]

one_of = st.sampled_from
groups, rate_keys, spans = one_of(["g", "g", "h"]), one_of(["r", "s"]), one_of([SHORT, SHORT, LONG])
small = st.integers(1, 3)


def options(**strategies):
    return st.fixed_dictionaries(strategies)


def merged(parts):
    return {name: value for part in parts for name, value in part.items()}


def sometimes(strategy):
    return st.just({}) | strategy


# Each example uses only some of these. With all at once, few jobs would ever be free to start.
FEATURES = {
    "handlers": options(handler=one_of(HANDLERS)),
    "queues": options(queue=one_of(QUEUES)),
    "priorities": options(priority=st.integers(0, 2)),
    "delays": sometimes(options(delay=spans)),
    "backoff": options(backoff=one_of([[0], [SHORT]])),
    "parents": options(after=st.lists(st.integers(0, 20), max_size=2)),
    "twins": sometimes(options(unique_key=one_of("ab"), replace=st.booleans())),
    "order": options(order_key=one_of("kkl"), on_burial=one_of(["hold", "continue"]))
    | sometimes(options(order_key=st.just("k"))),
    "groups": options(concurrency_group=groups, concurrency_limit=small)
    | sometimes(options(concurrency_group=groups)),
    "rates": sometimes(options(rate_limit=one_of([3, 3, 1, 5, 60]), rate_window=spans)),
    "rate keys": sometimes(options(rate_key=rate_keys)),
    "rate costs": options(rate_cost=one_of([1, 1, 2, 4, 40])),
    "budgets": options(cost_units=one_of([1, 2, 4])),
    "run-time limits": st.just({}),
    "pauses": st.just({}),
}
OUTCOMES = one_of(["completed", "failed", "buried", "snoozed", "released"])


def from_machine(function):
    return st.runner().flatmap(function)


def some(*statuses):
    return from_machine(lambda machine: one_of(machine.jobs.having(*statuses)))


def when_any(*statuses):
    return precondition(lambda machine: machine.jobs.having(*statuses))


def when_using(*features):
    return precondition(lambda machine: machine.features >= set(features))


class Queue(RuleBasedStateMachine):
    def __init__(self, db, tables):
        super().__init__()
        db.execute(";".join(f"DELETE FROM queuety.{table}" for table in tables))
        self.db, self.jobs = db, Jobs()
        self.limits = Limits(self.jobs)
        self.workers = [CheckedWorker(db, self.limits, *each) for each in WORKERS]
        self.features = set()

    @initialize(features=st.sets(one_of(list(FEATURES)), min_size=4), units=st.integers(2, 5))
    def choose_features(self, features, units):
        self.features = features
        self.new_jobs = st.tuples(*(FEATURES[name] for name in sorted(features))).map(merged)
        if "budgets" in features:
            self.set_budget(
                ("group", "g") if units % 2 and "groups" in features else ("queue", "default"),
                units,
            )

    @rule(
        drawn=from_machine(lambda machine: st.lists(machine.new_jobs, min_size=1, max_size=5)),
        max_attempts=st.integers(1, 2),
        in_one_call=st.booleans(),
    )
    def dispatch(self, drawn, max_attempts, in_one_call):
        items = [self._item(each, max_attempts) for each in drawn]
        if in_one_call:
            ids = self.db.value("SELECT queuety_dispatch_many(%s)", Jsonb(items))
        else:
            query = "SELECT queuety_dispatch(%s, options => %s::jsonb - 'handler')"
            ids = [self.db.value(query, item["handler"], Jsonb(item)) for item in items]
        for id, item in zip(ids, items, strict=True):
            handler = item["handler"]
            assert id == self.jobs.dispatch(id, handler, PUBLISHED.get(handler, {}) | item)

    def _item(self, drawn, max_attempts):
        item = {"handler": "first", "max_attempts": max_attempts, "backoff": [0]} | drawn
        known = self.jobs.having(*UNFINISHED, "completed", "buried")
        parents = {known[choice % len(known)].id for choice in item.pop("after", []) if known}
        return item | ({"after": sorted(parents)} if parents else {})

    @when_any("pending")
    @rule(
        worker=st.integers(0, len(WORKERS) - 1),
        slots=one_of([6, 1, 2]),
        look_ahead=one_of([0, 3]),
        promises=st.booleans(),
    )
    def claim(self, worker, slots, look_ahead, promises):
        self.workers[worker].work(slots, look_ahead, promises=promises)

    @when_any("processing")
    @rule(
        job=some("processing"),
        outcomes=st.lists(OUTCOMES, min_size=1, max_size=4),
        slots=one_of([6, 0, 1]),
    )
    def report_and_claim(self, job, outcomes, slots):
        held = [job, *(other for other in job.holder.held() if other is not job)]
        endings = [(each, outcome, SHORT) for each, outcome in zip(held, outcomes, strict=False)]
        job.holder.work(slots, endings=endings)

    @when_any("processing")
    @rule(job=some("processing"))
    def complete(self, job):
        job.holder.complete([job])

    @when_any("processing")
    @rule(job=some("processing"))
    def recover(self, job):
        worker, held = job.holder, job.holder.held()
        worker.sql.go_silent()
        assert self.db.value("SELECT queuety_recover()") == len(held)
        for lost in held:
            # A job is not buried for a crash that another may have caused. It is to be run alone.
            is_spared = len(held) > 1 and lost.is_on_last_attempt
            self.jobs.end_attempt(lost, "released" if is_spared else "failed")
        worker.register()

    @when_any("buried")
    @rule(job=some("buried"))
    def retry(self, job):
        twin = self.jobs.twin(job.handler, job.settings)
        try:
            is_retried = self.db.value("SELECT queuety_retry(%s)", job.id)
        except psycopg.Error as error:
            assert error.sqlstate == "QP004" and twin
        else:
            assert is_retried and not twin
            self.jobs.retry(job)
            # It gets its place at the next exchange, by when a child might have been cancelled.
            if any(job.id in other.unmet for other in self.jobs.having("pending")):
                self.workers[0].work(slots=0)

    @when_any(*UNFINISHED)
    @rule(job=some(*UNFINISHED))
    def cancel(self, job):
        assert self.db.value("SELECT queuety_cancel(%s)", job.id) or job.is_doomed
        self.jobs.cancel(job)

    @when_any("completed", "buried")
    @rule(status=one_of(["buried", "completed", "cancelled"]))
    def purge(self, status):
        purged = self.jobs.having(status)
        assert self.db.value("SELECT queuety_purge('0', %s)", status) == len(purged)
        for job in purged:
            self.jobs.purge(job)

    @when_using("budgets")
    @rule(
        budget=st.tuples(st.just("queue"), one_of(QUEUES)) | st.tuples(st.just("group"), groups),
        units=st.none() | st.integers(1, 5),
    )
    def set_budget(self, budget, units):
        owner = {"queue": "queue", "group": "concurrency_group"}[budget[0]]
        self.db.execute(f"SELECT queuety_set_budget(%s, {owner} => %s)", units, budget[1])
        put(self.limits.budgets, budget, units)

    @when_using("run-time limits", "groups")
    @rule(group=groups, most=st.none() | st.integers(1, 4))
    def set_concurrency_limit(self, group, most):
        self.db.execute("SELECT queuety_set_concurrency_limit(%s, %s)", most, group)
        put(self.limits.overrides, ("group", group), most)

    @when_using("run-time limits")
    @rule(
        window=st.tuples(st.just("handler"), one_of(HANDLERS))
        | st.tuples(st.just("key"), rate_keys),
        most=st.none() | st.integers(1, 6),
        span=spans,
    )
    def set_rate_limit(self, window, most, span):
        owner = {"handler": "handler", "key": "rate_key"}[window[0]]
        query = f"SELECT queuety_set_rate_limit(%s, %s, {owner} => %s)"
        self.db.execute(query, most, most and f"{span} s", window[1])
        put(self.limits.overrides, window, most and (most, span))

    @when_using("pauses")
    @rule(queue=one_of(QUEUES))
    def pause_or_resume(self, queue):
        function = "resume" if queue in self.limits.paused else "pause"
        self.db.execute(f"SELECT queuety_{function}(%s)", queue)
        self.limits.paused ^= {queue}

    @when_any("pending")
    @rule(maintains=st.booleans())
    def pass_time(self, maintains):
        self.db.pass_time(STEP)
        self.jobs.now += STEP
        if maintains:
            self.db.execute("SELECT queuety.maintain()")
            self.limits.sweep()

    @invariant()
    def the_view_agrees(self):
        rows = self.db.rows("SELECT id, status, attempts FROM queuety_jobs ORDER BY id")
        assert rows == [(job.id, job.status, job.attempts) for job in self.jobs.by_id.values()]

    @when_any("pending")
    @rule()
    def run_dry(self):
        """A job may yield to a costly one for a while, but one of them must start in the end."""
        for queue in list(self.limits.paused):
            self.pause_or_resume(queue)
        quiet_steps = 0
        while quiet_steps * STEP < LONG + STEP and self.jobs.having(*UNFINISHED):
            for worker in self.workers:
                if held := worker.held():
                    worker.complete(held)
            if self.workers[0].work(slots=6):
                quiet_steps = 0
            else:
                quiet_steps += 1
                self.pass_time(maintains=False)
        assert list(filter(self.jobs.is_ready, self.jobs.by_id.values())) == []


def put(mapping, key, value):
    mapping.pop(key, None)
    if value is not None:
        mapping[key] = value


def test_the_functions_follow_the_model(db):
    db.execute("SELECT queuety.publish(%s)", Jsonb(PUBLISHED))
    tables = db.rows("SELECT tablename FROM pg_tables WHERE schemaname = 'queuety'")
    empty = [name for (name,) in tables if not db.rows(f"SELECT FROM queuety.{name} LIMIT 1")]
    bounds = settings(
        max_examples=EXAMPLES,
        stateful_step_count=40,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(SEED)(lambda: Queue(db, empty)), settings=bounds)
