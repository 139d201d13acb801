"""The moves of an operator: on one job, on many, and several in one transaction."""

from queuety_pg.dispatching import selection
from tests.sql.model.lookups import ALL_STATUSES, check_backlog, check_search, some_filter
from tests.sql.model.moves import PAYLOADS, QUEUES, SHORT, Moves, move
from tests.sql.model.repairs import STATUSES, Repair

ON_ONE = ["run_now", "set_payload", "set_payload", "skip", "skip", "discard", "rerun"]
ON_MANY = ["run_now", "skip", "skip", "discard", "retry", "cancel"]
UNKNOWN_ID = 10**12


def repair_move(weight=1, needs=(), when=lambda moves: moves.jobs.by_id):
    return move(weight, needs=["repairs", *needs], when=when)


def unique_jobs(moves):
    return [job for job in moves.jobs.by_id.values() if job.unique_key]


def is_involved(job):
    """Whether more than its status decides what an action does to it."""
    return job.status == "buried" or job.has_steps or job.parent or job.follows


class RepairMoves(Moves):
    @repair_move(weight=7)
    def repair(self, random):
        self._repair(self._some_repair(random))

    @repair_move(weight=3, when=unique_jobs)
    def edit_a_unique_job(self, random):
        """A twin of the old payload, and one of the new, then show who has which key."""
        job = random.choice(unique_jobs(self))
        if job.holder and random.random() < 0.7:
            job.holder.work(slots=0, endings=[(job, "buried")])
        payloads = [job.payload, random.choice(PAYLOADS)]
        self._repair(Repair(self.jobs, "set_payload", job, payloads[1]))
        if job.status == "buried":
            self._retry(job)
        self._dispatch(random, [self._twin_item(job, payload) for payload in payloads])

    @repair_move(weight=2)
    def repair_in_one_transaction(self, random):
        """Until its commit, replacements and changes of a key's holder are only noted."""
        self.log.append("begin")
        with self.db.connection.transaction():
            repair = self._some_repair(random)
            for _ in range(random.randint(2, 5)):
                if repair.job.unique_key and random.random() < 0.5:
                    item = self._twin_item(repair.job, random.choice(PAYLOADS))
                    item |= {"replace": "unique_key" in item, "delay": random.choice([0, SHORT])}
                    self._dispatch(random, [item] * random.randint(1, 2))
                self._repair(repair)
                repair = self._some_repair(random, random.choice([repair.job, None]))
        self.log.append("commit")

    @repair_move(weight=2)
    def repair_by_id(self, random):
        action, jobs = random.choice(ON_MANY), list(self.jobs.by_id.values())
        jobs = random.sample(jobs, random.randint(1, min(len(jobs), 5)))
        self._settle_for(action)
        self._repair_many(action, jobs, [UNKNOWN_ID])

    @repair_move(weight=2)
    def repair_by_filter(self, random):
        action = random.choice(ON_MANY)
        self.settle()
        wanted, matching = some_filter(self.jobs, random, STATUSES[action], self._queue(random))
        matching = [job for job in matching if job.status in STATUSES[action]]
        chosen = [job for job in matching if self._is_selected(Repair(self.jobs, action, job))]
        selected = selection.select(self.run, action, wanted)
        assert sum(selected.left_out.values()) == len(matching) - len(chosen)
        if action in ("cancel", "discard"):  # the children of their runs count as descendants
            children = {child for job in chosen for child in job.steps.children()}
            chosen = [job for job in chosen if job not in children]
        assert selected.ids == [job.id for job in chosen]
        descendants = set().union(*(Repair(self.jobs, action, job).descendants() for job in chosen))
        assert selected.descendants == len(descendants.difference(chosen))
        self._repair_many(action, chosen, wanted=wanted)

    @move(weight=2, statuses=ALL_STATUSES)
    def look(self, random):
        check_backlog(self)  # An autoscaler reads it when there is no worker, too.
        self.settle()
        check_backlog(self)
        check_search(self, *some_filter(self.jobs, random, ALL_STATUSES, self._queue(random)))

    def _repair(self, repair):
        self._note(repair, self._ask(repair))

    def _ask(self, repair, on=None):
        if repair.action == "set_payload":
            function, arguments = "queuety_set_payload(%s, %s)", [repair.job.id, repair.payload]
        else:
            function, arguments = f"queuety_{repair.action}(%s)", [repair.job.id]
        answer = self.try_call(function, *arguments, on=on)
        self.log.append(f"    {answer}")
        return answer

    def _note(self, repair, answer):
        if repair.check(answer):
            repair.apply(answer)

    def _repair_many(self, action, jobs, unknown_ids=(), wanted=None):
        ids = [*(job.id for job in jobs), *unknown_ids]
        pieces = list(selection.apply(self.run, action, ids, wanted))
        repairs = [Repair(self.jobs, action, job) for job in sorted(jobs, key=lambda job: job.id)]
        before = {job: job.status for job in jobs}
        if action in ("skip", "retry"):
            self._apply_in_turn(repairs)
            changed = [job.id for job in jobs if job.status != before[job]]
        else:
            # A job that is named counts as changed, even if it also descends from another.
            repairs = [repair for repair in repairs if repair.expected_answer()]
            for repair in repairs:
                repair.apply()
            changed = [repair.job.id for repair in repairs]
        assert sorted(id for piece in pieces for id in piece.changed) == sorted(changed), pieces
        refused = sorted(id for piece in pieces for id in piece.refused)
        assert refused == sorted(set(ids).difference(changed)), pieces
        self._settle_for(action)

    def _apply_in_turn(self, repairs):
        """A skip may clear the way for another, and a retry may take the key from its twin."""
        while possible := [repair for repair in repairs if repair.expected_answer() is True]:
            possible[0].apply()

    def _is_selected(self, repair):
        if repair.action == "retry":  # Only the retry itself meets a twin.
            job = repair.job
            while job.parent and job.parent.id in self.jobs.by_id:
                job = job.parent
            return not (job.batch and job.batch.is_cancelled)
        return repair.expected_answer() is True

    def _settle_for(self, action):
        """The model wakes a parent, and gives a retried job its place, without a worker's help."""
        if action == "retry":
            self.settle()

    def _some_repair(self, random, job=None):
        """Mostly one that has a chance."""
        action, jobs = random.choice(ON_ONE), list(self.jobs.by_id.values())
        fitting = self.jobs.having(*STATUSES[action])
        if action == "run_now":
            fitting = [job for job in fitting if job.due > self.jobs.now or job.waits]
        involved = list(filter(is_involved, fitting))
        candidates = random.choice([involved, involved, fitting, fitting, jobs]) or fitting or jobs
        return Repair(self.jobs, action, job or random.choice(candidates), random.choice(PAYLOADS))

    def _queue(self, random):
        return random.choice(QUEUES) if "queues" in self.features else "default"

    def _twin_item(self, job, payload):
        keys = {k: v for k, v in job.settings.items() if k in ("unique_key", "is_unique")}
        item = {"handler": job.handler, "payload": payload, "max_attempts": 1, "backoff": [0]}
        return item | keys
