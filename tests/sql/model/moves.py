"""What users and workers may do next. Each move is made on the database and on the model."""

import psycopg

from tests.sql.model.batches import CALLBACKS, Batch
from tests.sql.model.jobs import UNFINISHED
from tests.sql.model.workers import CheckedWorker
from tests.sql.model.world import World

# Time passes in whole steps, and everything falls due halfway through one. The real seconds that an
# example takes then decide nothing.
STEP = 1000
SHORT, LONG = 500, 1500
SPANS = [SHORT, SHORT, LONG]

PUBLISHED = {"rated": {"rate_limit": 2, "rate_window": SHORT}}
HANDLERS, QUEUES = ["first", "second", "rated"], ["default", "other"]
GROUPS, RATE_KEYS = ["g", "g", "h"], ["r", "r", "s"]
PAYLOADS = [{"n": n} for n in range(3)]
NOT_FOR_MEMBERS = ["unique_key", "is_unique", "replace"]
MOST_BATCHES = 5  # A call that ends jobs of more batches may leave their counts for later.
# Each is a worker's handlers and queues, and whether it supports steps. The first can run any job.
WORKERS = [
    (HANDLERS, None, True),
    (HANDLERS, ["default"], True),
    (["first", "rated"], ["other", "default"], False),
]
OUTCOMES = ["completed", "completed", "failed", "failed", "buried", "snoozed", "released"]

# A feature is the share of jobs that use it, and the values of its options. None leaves one out.
FEATURES = {
    "handlers": (1, {"handler": HANDLERS}),
    "queues": (1, {"queue": QUEUES}),
    "priorities": (1, {"priority": [0, 1, 2]}),
    "delays": (0.3, {"delay": SPANS}),
    "backoff": (0.5, {"backoff": [[SHORT]]}),
    "parents": (0.3, {"after": [1, 1, 2]}),
    "twins": (0.4, {"unique_key": ["a", "b"], "replace": [False, True]}),
    "payloads": (1, {"payload": PAYLOADS}),
    "payload keys": (0.5, {"is_unique": [True]}),
    "order": (
        0.6,
        {"order_key": ["k", "l", "m"], "on_burial": [None, "hold", "continue", "continue"]},
    ),
    "groups": (0.8, {"concurrency_group": GROUPS, "concurrency_limit": [1, 1, 2, 2, 3, None]}),
    "rates": (0.7, {"rate_limit": [3, 3, 1, 5], "rate_window": SPANS}),
    "wide rates": (0.5, {"rate_limit": [100], "rate_window": SPANS}),
    "rate keys": (0.7, {"rate_key": RATE_KEYS}),
    "rate costs": (0.5, {"rate_cost": [2, 2, 4, 40]}),
    "budgets": (0.5, {"cost_units": [2, 2, 4]}),
    "expiry": (0.5, {"expires_in": SPANS}),
    "run-time limits": (0, {}),
    "pauses": (0, {}),
    "batches": (0, {}),
    "repairs": (0, {}),
}
MOVES = []


def move(weight=1, needs=(), statuses=(), when=lambda moves: True):
    """Registers a move for when these features are in use, some job has one of the statuses, and
    the condition holds."""

    def register(method):
        MOVES.append((method, weight, set(needs), statuses, when))
        return method

    return register


class Moves(World):
    def __init__(self, db, features):
        super().__init__(db)
        self.features = features
        self.log.append(f"features: {sorted(features)}")
        self.workers = [CheckedWorker(self, *each) for each in WORKERS]

    def make_one(self, random):
        possible = {
            method: weight
            for method, weight, needs, statuses, when in MOVES
            if needs <= self.features and (not statuses or self.jobs.having(*statuses))
            if when(self)
        }
        [method] = random.choices(list(possible), possible.values())
        method(self, random)
        self.compare()

    @move(weight=5)
    def dispatch(self, random):
        self._dispatch(random, [self._item(random) for _ in range(random.randint(1, 6))])

    def _dispatch(self, random, items):
        if random.random() < 0.5:
            ids = self.call("queuety_dispatch_many(%s)", items)
        else:
            ids = [self.dispatch_one(item) for item in items]
        self.log.append(f"    ids {ids}")
        for id, item in zip(ids, items, strict=True):
            self.note_dispatch(id, item)

    def dispatch_one(self, item):
        function = "queuety_dispatch(%s, %s, options => %s::jsonb - '{handler, payload}'::text[])"
        return self.call(function, item["handler"], item.get("payload", {}), item)

    @move(weight=2, needs=["batches"], when=lambda moves: len(moves.jobs.batches) < MOST_BATCHES)
    def create_batch(self, random):
        items = [without(self._item(random), NOT_FOR_MEMBERS) for _ in range(random.randint(1, 3))]
        allows_failures = random.random() < 0.3
        id = self.call("queuety_create_batch(%s, %s, %s)", items, CALLBACKS, allows_failures)
        rows = self.db.rows("SELECT id FROM queuety_jobs WHERE batch_id = %s ORDER BY id", id)
        ids = [row.id for row in rows]
        self.log.append(f"    batch {id} of {ids}")
        batch = self.jobs.batches[id] = Batch(id, dict.fromkeys(ids, "pending"), allows_failures)
        for member, item in zip(ids, items, strict=True):
            self.note_dispatch(member, item)
            self.jobs.by_id[member].batch = batch

    @move(when=lambda moves: moves.jobs.batches)
    def cancel_batch(self, random):
        batch = random.choice(list(self.jobs.batches.values()))
        applies = not (batch.is_cancelled or batch.is_finished)
        assert self.call("queuety_cancel_batch(%s)", batch.id) == applies
        if applies:
            batch.is_cancelled = True
            for job in self.jobs.having(*UNFINISHED):
                if job.batch is batch:
                    job.record("cancel_batch")
                    self.jobs.cancel(job)

    def note_dispatch(self, id, item):
        handler = item["handler"]
        assert id == self.jobs.dispatch(id, handler, PUBLISHED.get(handler, {}) | item)

    def _item(self, random):
        item = {"handler": "first", "max_attempts": random.randint(1, 2), "backoff": [0]}
        for name, (share, options) in FEATURES.items():
            if name in self.features and random.random() < share:
                item |= {option: random.choice(values) for option, values in options.items()}
        if known := "after" in item and self.jobs.having(*UNFINISHED, "completed", "buried"):
            item["after"] = sorted({job.id for job in random.choices(known, k=item["after"])})
        elif "after" in item:
            del item["after"]
        return {option: value for option, value in item.items() if value is not None}

    @move(weight=6, statuses=["pending"])
    def claim(self, random):
        slots, look_ahead = random.choice([(1, 0), (2, 0), (7, 0), (7, 0), (1, 5), (2, 3)])
        random.choice(self.workers).work(slots, look_ahead, promises=random.random() < 0.7)

    @move(weight=6, statuses=["processing"])
    def report_and_claim(self, random):
        worker = self._some(random, "processing").holder
        jobs = random.sample(worker.held(), random.randint(1, len(worker.held())))
        endings = [(job, random.choice(OUTCOMES)) for job in jobs]
        worker.work(random.choice([0, 1, 7]), endings=endings)

    @move(weight=2, statuses=["processing"])
    def complete(self, random):
        job = self._some(random, "processing")
        job.holder.complete([job])

    @move(statuses=["processing"])
    def recover(self, random):
        worker = self._some(random, "processing").holder
        held = worker.held()
        self.log.append(f"{worker} goes silent")
        worker.sql.go_silent()
        assert self.call("queuety_recover()") == len(held)
        for lost in held:
            # A job is not buried for a crash that another may have caused. It is to be run alone.
            is_spared = len(held) > 1 and lost.is_on_last_attempt
            self.jobs.end_attempt(lost, "released" if is_spared else "failed")
        worker.register()

    @move(weight=3, statuses=["buried"])
    def retry(self, random):
        self._retry(self._some(random, "buried"))

    def _retry(self, job, from_step=None):
        twin = self.jobs.twin(job.unique_key)
        try:
            if from_step:
                is_retried = self.call("queuety_retry_from_step(%s, %s)", job.id, from_step)
            else:
                is_retried = self.call("queuety_retry(%s)", job.id)
        except psycopg.Error as error:
            assert error.sqlstate == "QP004" and twin
        else:
            assert is_retried and not twin
            if from_step:
                self.jobs.forget_steps(job, from_step)
            self.jobs.retry(job)
            if from_step:
                job.actions[-1][0] = "retry_from_step"
            # It gets its place at the next exchange, by when a child might have been cancelled.
            if any(job.id in other.unmet for other in self.jobs.having("pending")):
                self.workers[0].work(slots=0)

    @move(weight=2, statuses=UNFINISHED)
    def cancel(self, random):
        self._cancel(self.call, self._some(random, *UNFINISHED))()

    def _cancel(self, call, job):
        """Returns a function that tells the model of it."""
        is_new = not job.is_doomed or any(job.id in c.unmet for c in self.jobs.having("pending"))
        assert call("queuety_cancel(%s)", job.id) == is_new

        def note():
            if is_new:
                job.record("cancel")
            self.jobs.cancel(job)

        return note

    @move(statuses=["completed", "buried"])
    def purge(self, random):
        self._purge(self.call, random.choice(["buried", "buried", "completed", "cancelled"]))()

    def _purge(self, call, status):
        """Returns a function that tells the model of it."""
        purged = [job for job in self.jobs.having(status) if not self.jobs.is_kept_for_parent(job)]
        assert call("queuety_purge('0', %s)", status) == len(purged)
        return lambda: [self.jobs.purge(job) for job in purged]

    @move(weight=3, needs=["budgets"])
    def set_budget(self, random):
        owners = [("queue", QUEUES), *[("group", GROUPS)] * 2 * ("groups" in self.features)]
        kind, names = random.choice(owners)
        name, units = random.choice(names), random.choice([None, 1, 3, 4, 5])
        parameter = {"queue": "queue", "group": "concurrency_group"}[kind]
        self.call(f"queuety_set_budget(%s, {parameter} => %s)", units, name)
        put(self.limits.budgets, (kind, name), units)

    @move(weight=2, needs=["run-time limits", "groups"])
    def set_concurrency_limit(self, random):
        group, most = random.choice(GROUPS), random.choice([None, 1, 2, 4])
        self.call("queuety_set_concurrency_limit(%s, %s)", most, group)
        put(self.limits.overrides, ("group", group), most)

    @move(weight=2, needs=["run-time limits"])
    def set_rate_limit(self, random):
        owners = [("handler", HANDLERS), *[("key", RATE_KEYS)] * ("rate keys" in self.features)]
        kind, names = random.choice(owners)
        name, most, span = map(random.choice, [names, [None, 1, 3, 6], SPANS])
        parameter = {"handler": "handler", "key": "rate_key"}[kind]
        function = f"queuety_set_rate_limit(%s, %s, {parameter} => %s)"
        self.call(function, most, most and f"{span} s", name)
        put(self.limits.overrides, (kind, name), most and (most, span))

    @move(needs=["pauses"])
    def pause_or_resume(self, random):
        self._toggle_pause(random.choice(sorted(self.limits.paused) or QUEUES))

    @move(weight=2, statuses=["pending"])
    def wait(self, random):
        self.pass_time(STEP)

    @move()
    def maintain(self, random):
        self.call("queuety.maintain()")
        self.limits.sweep()
        self.jobs.expire()

    @move(weight=3, needs=["expiry"], statuses=UNFINISHED)
    def outlast_deadlines(self, random):
        """Without a heartbeat, the next moves meet jobs that have expired and are still pending."""
        self.pass_time(STEP)
        if random.random() < 0.3:
            self.call("queuety.heartbeat('{}')")
            self.jobs.expire()

    def settle(self):
        """Lets a worker do what other calls have left to it."""
        self.workers[0].work(slots=0)

    def run_dry(self):
        """A job may yield to another for a while, but one of them must start in the end."""
        for queue in sorted(self.limits.paused):
            self._toggle_pause(queue)
        quiet_steps = 0
        while quiet_steps * STEP < LONG + STEP and self.jobs.having(*UNFINISHED):
            for worker in self.workers:
                if held := worker.held():
                    worker.complete(held)
            if self.workers[0].work(slots=7):
                quiet_steps = 0
            else:
                quiet_steps += 1
                self.pass_time(STEP)
        left = list(filter(self.jobs.is_ready, self.jobs.by_id.values()))
        assert not left, f"jobs that may start never did: {left}"
        self.compare()

    def _some(self, random, *statuses):
        return random.choice(self.jobs.having(*statuses))

    def _toggle_pause(self, queue):
        self.call(f"queuety_{'resume' if queue in self.limits.paused else 'pause'}(%s)", queue)
        self.limits.paused ^= {queue}


def without(item, names):
    return {name: value for name, value in item.items() if name not in names}


def put(mapping, key, value):
    mapping.pop(key, None)
    if value is not None:
        mapping[key] = value
