"""Which jobs a claim may take, and which it must not leave behind."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Demand:
    """What a job asks of one limit."""

    limit: tuple[str, str]  # its kind and name
    cost: int
    most: int
    used: int

    @property
    def fits(self):
        return self.used == 0 or self.used + self.cost <= self.most  # Too costly a job runs alone.


@dataclass
class Entry:
    """One claim in a rate window."""

    window: tuple[str, str]
    cost: int
    time: float
    span: float
    may_be_forgotten: bool = False


class Limits:
    def __init__(self, jobs):
        self.jobs = jobs
        # Each of these is by the limit's kind and name.
        self.overrides = {}  # a number for a group, and a number and a span for a window
        self.budgets = {}
        self.entries = []
        self.paused = set()

    def admit_in_some_order(self, claimed, holder):
        """Starts the jobs of one claim, if there is an order in which each may start."""
        if not self._can_admit(claimed, self.jobs.having("processing"), self.entries):
            return False
        for job in claimed:
            self.entries += self._entries_for(job)
            self.jobs.start(job, holder)
        return True

    def owed_to(self, worker):
        """The jobs that this worker's claims must go on to take, if it has free slots."""
        if self.jobs.is_under_repair:  # Its jobs are locked, and keep any room that they reserved.
            return []
        running = self.jobs.having("processing")
        demands = {
            job: self._demands(job, running, self.entries)
            for job in self.jobs.by_id.values()
            if self._is_free(job)
        }
        owed = {job for job in demands if worker.serves(job) and all(d.fits for d in demands[job])}
        # Only a job that cannot start here can keep room from others. Two that both could start
        # are no excuse for each other.
        while yielding := {
            job
            for job in owed
            for waiting in demands.keys() - owed
            if _is_in_lane_of(job, waiting)
            or _may_yield(job, demands[job], waiting, demands[waiting], not worker.serves(waiting))
        }:
            owed -= yielding
        return sorted(owed, key=lambda job: job.id)

    def sweep(self):
        """A job may later ask about a longer span than any before it. What is gone then is gone."""
        for entry in self.entries:
            entry.may_be_forgotten |= entry.time + entry.span <= self.jobs.now

    def _is_free(self, job):
        return self.jobs.is_ready(job) and job.queue not in self.paused

    def _can_admit(self, claimed, running, entries):
        entries = [entry for entry in entries if not entry.may_be_forgotten]
        return not claimed or any(
            self._is_free(job)
            and all(demand.fits for demand in self._demands(job, running, entries))
            and self._can_admit(
                [other for other in claimed if other is not job],
                [*running, job],
                entries + self._entries_for(job),
            )
            for job in claimed
        )

    def _rate_of(self, job):
        """Its window, with the limit and the span that apply to it, or None if none do."""
        settings = job.settings
        window = (
            ("key", settings["rate_key"]) if "rate_key" in settings else ("handler", job.handler)
        )
        own = "rate_limit" in settings and (settings["rate_limit"], settings["rate_window"])
        rate = self.overrides.get(window, own)
        return (window, *rate) if rate else None

    def _entries_for(self, job):
        if rate := self._rate_of(job):
            return [Entry(rate[0], job.settings.get("rate_cost", 1), self.jobs.now, rate[2])]
        return []

    def _demands(self, job, running, entries):
        demands = []
        group = job.settings.get("concurrency_group")
        peers = {
            ("group", group): [
                other
                for other in running
                if group and other.settings.get("concurrency_group") == group
            ],
            ("queue", job.queue): [other for other in running if other.queue == job.queue],
        }
        most = self.overrides.get(("group", group), job.settings.get("concurrency_limit"))
        if group and most:
            demands.append(Demand(("places", group), 1, most, len(peers["group", group])))
        for budget in peers.keys() & self.budgets.keys():
            used = sum(map(_units, peers[budget]))
            demands.append(Demand(budget, _units(job), self.budgets[budget], used))
        if rate := self._rate_of(job):
            window, most, span = rate
            recent = [e for e in entries if e.window == window and e.time + span > self.jobs.now]
            used = sum(entry.cost for entry in recent)
            demands.append(Demand(window, job.settings.get("rate_cost", 1), most, used))
        return demands


def _units(job):
    return job.settings.get("cost_units", 1)


def _is_in_lane_of(job, waiting):
    """Jobs with the same handler and limits start in order, whatever each of them costs."""
    names = ["concurrency_group", "concurrency_limit", "rate_key", "rate_limit", "rate_window"]
    return (
        (job.handler, job.queue, job.priority) == (waiting.handler, waiting.queue, waiting.priority)
        and job.has_steps == waiting.has_steps
        and all(job.settings.get(name) == waiting.settings.get(name) for name in names)
        and (waiting.due <= job.due or job.has_steps)  # The model does not know when a job woke.
    )


def _may_yield(job, demands, waiting, its_demands, is_for_others):
    """Whether the job may have to leave room for one that has reserved a limit of both.

    That one is of no lower priority. It is costly, or waits for this limit or for another worker.
    """
    return waiting.priority >= job.priority and any(
        ours.limit == theirs.limit
        and (theirs.cost > 1 or not theirs.fits or is_for_others)
        and ours.used + ours.cost + theirs.cost > ours.most
        for ours in demands
        for theirs in its_demands
    )
