"""The moves of jobs that have steps, and of those who signal, cancel and retry them."""

from functools import partial

from psycopg.types.json import Jsonb

from tests.sql.model.handlers import CheckedHandler
from tests.sql.model.jobs import UNFINISHED
from tests.sql.model.moves import NOT_FOR_MEMBERS, PAYLOADS, SHORT, SPANS, STEP, move, without
from tests.sql.model.repair_moves import repair_move
from tests.sql.model.repair_races import RepairRaces
from tests.sql.model.repairs import WAITING, Repair, unfinished_children
from tests.sql.model.steps import Signal

SIGNALS = ["yes", "yes", "no"]
LARGE = "x" * 5000  # too much for a page of steps
NOT_FOR_CHILDREN = [*NOT_FOR_MEMBERS, "after", "order_key", "on_burial"]
MOST_CHECKS = 20

ASLEEP = """SELECT id, id IN (SELECT job_id FROM queuety.wake_check) AS is_to_be_checked
    FROM queuety.job
    WHERE claim IS NULL AND options ? 'waits' AND (waiting_for > 0 OR available_at > now())"""
KEPT = """SELECT job_id FROM queuety.step UNION SELECT job_id FROM queuety.run
    UNION SELECT job_id FROM queuety.child UNION SELECT job_id FROM queuety.signal
    EXCEPT SELECT job_id FROM queuety.wake_check"""


def running(moves):
    """The jobs whose handlers can have steps now."""
    return [job for job in moves.jobs.having("processing") if job.holder.supports_steps]


def about_to_wait(moves):
    return [job for job in running(moves) if job.steps.open_waits()]


def woken(moves):
    return [job for job in moves.jobs.having("pending") if job.has_steps and not job.waits]


def suspended(moves):
    return [job for job in moves.jobs.having("pending") if job.waits]


def with_unfinished_children(moves):
    return [job for job in moves.jobs.having(*UNFINISHED) if unfinished_children(job)]


def buried_with_steps(moves):
    return [job for job in moves.jobs.having("buried") if job.steps.finished()]


def repairable_relatives(moves):
    """Parents and children of runs. Where one of them is buried, only those families."""
    jobs = [job for job in moves.jobs.having(*WAITING) if job.parent or job.steps.children()]
    troubled = [job for job in jobs if "buried" in {j.status for j in [job, *job.steps.children()]}]
    return troubled or jobs


def failed_runs(job):
    return [name for name, step in job.steps.by_name.items() if step.error == "JobFailed"]


def some(random, names):
    return random.sample(names, random.randint(1, len(names)))


def step_move(weight=1, **conditions):
    return move(weight, needs=["steps"], **conditions)


class StepMoves(RepairRaces):
    def __init__(self, db, features, racer, sender):
        """`sender` is a connection whose transaction stays open over many moves."""
        super().__init__(db, features, racer)
        self.sender = sender
        self.connections.append(sender)
        self.uncommitted = []  # the sender's signals, each with its job
        self.runs = {}  # the items of each job's runs, by job and name

    @step_move(weight=16, when=running)
    def run_a_handler(self, random):
        resumed = [job for job in running(self) if job.has_steps]
        self._run_handler(random, random.choice(resumed * 3 + running(self)))

    def _run_handler(self, random, job):
        """It may be left in the middle, where other moves can crash or cancel it."""
        handler = CheckedHandler(self, job)
        handler.load()
        names = job.steps.open_waits() + [self._step_name(random) for _ in range(2)]
        names = list(dict.fromkeys(names[: random.randint(len(names) - 2, len(names))]))
        for name in names:
            if name.startswith("run"):
                handler.run(name, self._children(random, job, name))
            elif name.startswith("transaction"):
                handler.store_transaction_step(name, self._value(random), random.random() < 0.8)
        # What one call stores has no order, and a retry from a step takes it to be this one.
        steps = sorted(name for name in names if name.startswith("step"))
        waits = [name for name in names if name.startswith(("sleep", "receive"))]
        handler.store([self._entry(random, name) for name in steps + waits])
        if failed_runs(job) and random.random() < 0.6:
            self._report(random, job, "buried", some(random, failed_runs(job)))
        elif job.steps.open_waits() and random.random() < 0.6:
            self._report(random, job, "waiting", some(random, job.steps.open_waits()))

    @step_move(weight=3, when=about_to_wait)
    def suspend(self, random):
        job = random.choice(about_to_wait(self))
        self._report(random, job, "waiting", some(random, job.steps.open_waits()))

    @step_move(weight=12, when=woken)
    def resume(self, random):
        job = random.choice(woken(self))
        if random.random() < 0.3:
            self.workers[-1].work(slots=7)  # It has no step support, and must leave this job.
        self.workers[0].work(slots=7)
        if job.holder:
            self._run_handler(random, job)

    @step_move(weight=2, when=running)
    def store_with_an_old_claim(self, random):
        job = random.choice(running(self))
        CheckedHandler(self, job).store_as_stale(self._entry(random, "step 9"))

    @step_move(weight=10, when=with_unfinished_children)
    def end_children(self, random):
        job = random.choice(with_unfinished_children(self))
        self.workers[0].work(slots=7)
        for child in unfinished_children(job):
            ending = random.choice(["completed"] * 3 + ["buried", "cancelled"])
            if ending == "cancelled" and not child.has_ended:
                self._cancel(self.call, child)()
            if child.holder and (child.is_doomed or ending == "buried"):
                self._report(random, child, "buried")
            elif child.holder:
                self._complete(self.call, child)()

    @step_move(weight=12, when=buried_with_steps)
    def retry_with_steps(self, random):
        job = random.choice(buried_with_steps(self))
        self._retry(job, random.choice([None, None, random.choice(job.steps.finished())]))

    @repair_move(weight=8, needs=["steps"], when=repairable_relatives)
    def repair_a_relative(self, random):
        job = random.choice(repairable_relatives(self))
        action = random.choice(["skip", "skip", "discard", "discard", "set_payload", "rerun"])
        self._repair(Repair(self.jobs, action, job, random.choice(PAYLOADS)))

    @repair_move(weight=6, needs=["steps"], when=with_unfinished_children)
    def repair_the_parent_of_a_buried_child(self, random):
        job = random.choice(with_unfinished_children(self))
        self.workers[0].work(slots=7)
        if started := [child for child in unfinished_children(job) if child.holder]:
            self._report(random, random.choice(started), "buried")
        if job.holder:
            self._report(random, job, "buried")
        self._repair(Repair(self.jobs, random.choice(["skip", "discard"]), job))

    @step_move(weight=4, statuses=UNFINISHED)
    def signal(self, random):
        self._signal(self.call, random, self._addressee(random))()

    @step_move(weight=3, statuses=UNFINISHED)
    def signal_without_committing(self, random):
        call = partial(self.call, on=self.sender)
        self.uncommitted += self._send(call, random, self._addressee(random), self.uncommitted)

    @step_move(weight=3, when=lambda moves: moves.uncommitted)
    def end_the_senders_transaction(self, random):
        self._end_sending(commits=random.random() < 0.7)

    def _end_sending(self, commits):
        self.end_transaction(self.sender, commits)
        self._commit_signals(self.uncommitted if commits else [])
        self.uncommitted = []

    @step_move(weight=4, when=suspended)
    def outlast_waits(self, random):
        self.pass_time(STEP)

    @step_move(when=suspended)
    def cancel_a_suspended_job(self, random):
        self._cancel(self.call, random.choice(suspended(self)))()

    def settle(self):
        """Lets a worker look at every job for which something may have happened."""
        query = "SELECT extract(epoch FROM min(due_at) - now())::float8 FROM queuety.wake_check"
        for _ in range(MOST_CHECKS):
            self.workers[0].work(slots=0)
            if not any(job.has_steps for job in self.jobs.by_id.values()):
                self.maintain(None)  # Until a job has steps, exchanges take no checks.
            if (seconds := self.db.value(query)) is None:
                return
            assert seconds < SHORT / 50, f"the next wake check is in {seconds} s"
            if seconds > 0:
                self.pass_time(seconds)
        raise AssertionError("the wake checks never came to an end")

    def compare(self):
        """A job may be left asleep only if its check is still to come."""
        super().compare()
        self.jobs.wake()
        asleep = dict(self.db.rows(ASLEEP))
        for job in suspended(self):
            if job.id not in asleep:
                self.jobs.allow_early_wake(job)
        expected = {job.id for job in suspended(self)}
        assert expected <= asleep.keys(), f"woken for nothing: {expected - asleep.keys()}"
        forgotten = [id for id in asleep.keys() - expected if not asleep[id]]
        assert not forgotten, f"these wait for what has happened: {forgotten}"
        self._compare_steps_and_signals()

    def run_dry(self):
        self._end_sending(commits=True)
        super().run_dry()
        self.settle()
        self.compare()

    def _compare_steps_and_signals(self):
        jobs = self.jobs.by_id.values()
        rows = self.db.rows("SELECT job_id, name FROM queuety_steps WHERE finished_at IS NOT NULL")
        expected = {(job.id, name) for job in jobs for name in job.steps.finished()}
        assert not expected ^ set(rows), f"the steps differ: {expected ^ set(rows)}"
        # Nothing can receive the signals of a job that has completed or was cancelled.
        kept = [job for job in jobs if job.status in (*UNFINISHED, "buried")]
        query = "SELECT job_id, name FROM queuety.signal WHERE job_id = ANY (%s::bigint[])"
        signals = [(job.id, signal.name) for job in kept for signal in job.steps.signals]
        assert sorted(self.db.rows(query, [job.id for job in kept])) == sorted(signals)
        left = {id for (id,) in self.db.rows(KEPT)} - self.jobs.by_id.keys()
        assert not left, f"these jobs are gone, and their steps or signals are not: {left}"

    def _retry(self, job, from_step=None):
        """The model wakes a parent as soon as its last child is buried, which a retry can undo."""
        if job.parent or job.steps.children():
            self.settle()
        super()._retry(job, from_step)

    def _report(self, random, job, outcome, names=()):
        job.holder.work(random.choice([0, 7]), endings=[(job, outcome, names)])

    def _step_name(self, random):
        kinds = ["step", "transaction", "sleep", "receive", "receive", "receive", "run", "run"]
        return f"{random.choice(kinds)} {random.randint(1, 3)}"

    def _value(self, random):
        return [random.getrandbits(30), random.choice([None] * 9 + [LARGE])]

    def _entry(self, random, name):
        """A wait's seconds change from call to call, and only the first may count."""
        kind, number = name.split()
        seconds = {"seconds": random.choice(SPANS)}
        details = {
            "step": {"result": self._value(random), "microseconds": 1},
            "sleep": seconds,
            "receive": {"signal": SIGNALS[int(number) % 3]} | random.choice([{}, seconds, seconds]),
        }
        return {"name": name, "kind": kind} | details[kind]

    def _children(self, random, job, name):
        """The same for each call, as a handler's are."""
        items = [self._item(random) for _ in range(random.randint(1, 3))]
        items = [without(item, NOT_FOR_CHILDREN) for item in items]
        return self.runs.setdefault((job, name), items)

    # These two make a call, and return a function that tells the model of it. A race can then
    # put that off until the commit.

    def _complete(self, call, job):
        def note():
            job.result = job.id
            self.jobs.end_attempt(job, "completed")

        function = "queuety.complete_with_result(%s, %s, %s)"
        call(function, job.id, job.holder.sql.claims[job.id], Jsonb(job.id))
        return note

    def _signal(self, call, random, job):
        return partial(self._commit_signals, self._send(call, random, job))

    def _addressee(self, random):
        """Mostly a job that will take the signal."""
        jobs = list(self.jobs.by_id.values())
        waiting = [job for job in jobs if any("receive" in name for name in job.steps.open_waits())]
        return random.choice(random.choice([waiting, waiting, running(self), jobs]) or jobs)

    def _send(self, call, random, job, earlier=()):
        """Returns the signals that were accepted, each with its job. They have yet to commit."""
        sent = []
        for _ in range(random.randint(1, 2)):
            seen = job.steps.signals + [signal for _, signal in [*earlier, *sent]]
            signal = Signal(random.choice(SIGNALS), self._value(random), seen)
            is_sent = call("queuety_signal(%s, %s, %s)", job.id, signal.name, signal.value)
            assert is_sent == (job.status in (*UNFINISHED, "buried") and not job.is_doomed)
            sent += [(job, signal)] * is_sent
        return sent

    def _commit_signals(self, sent):
        for job, signal in sent:
            signal.committed_at = self.jobs.now
            job.steps.signals.append(signal)
