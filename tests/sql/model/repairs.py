"""What an operator's action on a job should answer, and what it should do."""

from dataclasses import dataclass

from tests.sql.model.jobs import UNFINISHED, Job, Jobs, unique_key

REFUSED, HAS_TWIN = "QP001", "QP004"
NEW_ID = "a new id"
WAITING = ("pending", "buried")
STATUSES = {
    "run_now": ("pending",),
    "set_payload": WAITING,
    "skip": WAITING,
    "discard": WAITING,
    "rerun": ("completed", "buried", "cancelled"),
    "retry": ("buried",),
    "cancel": UNFINISHED,
}
# The statuses of the descendants that an action takes along.
CANCELS = {"cancel": UNFINISHED, "discard": (*UNFINISHED, "buried")}
NOT_RERUN = ("after", "delay", "replace", "expires_in")


@dataclass
class Repair:
    jobs: Jobs
    action: str
    job: Job
    payload: object = None  # for set_payload

    def expected_answer(self):
        """What its function returns, or else the SQLSTATE that it raises."""
        jobs, job = self.jobs, self.job
        if job.status not in STATUSES[self.action] or job.id not in jobs.by_id:
            return REFUSED if self.action == "rerun" else False
        match self.action:
            case "run_now":
                return job.due > jobs.now and not (job.waits or jobs.has_expired(job))
            case "set_payload" if job.status == "pending":
                key = unique_key(job.handler, job.settings, self.payload)
                return HAS_TWIN if key != job.unique_key and jobs.twin(key) else True
            case "skip" if job.unmet or unfinished_children(job):
                return REFUSED
            case "rerun" if job.holds_its_line:
                return REFUSED
            case "rerun":
                return twin.id if (twin := jobs.twin(job.unique_key)) else NEW_ID
            case "retry" if jobs.twin(job.unique_key):
                return HAS_TWIN
        return not (self.action == "cancel" and job.is_doomed)

    def check(self, answer):
        """Returns whether the action has taken place."""
        expected = self.expected_answer()
        if expected == NEW_ID:
            assert type(answer) is int and answer > max(self.jobs.by_id), f"got {answer!r}"
        else:
            assert answer == expected, f"got {answer!r}, expected {expected!r} for {self.job}"
        return answer not in (False, REFUSED, HAS_TWIN)

    def descendants(self):
        return self.jobs.descendants(self.job, CANCELS.get(self.action, ()))

    def apply(self, answer=True):
        jobs, job = self.jobs, self.job
        if self.action != "retry":  # It keeps its own record, since it may retry children too.
            old_payload = job.payload if self.action == "set_payload" else None
            job.record(self.action, old_payload, answer if self.action == "rerun" else None)
        match self.action:
            case "run_now":
                job.due = jobs.now
            case "set_payload":
                job.payload = self.payload
            case "skip":
                jobs.skip(job)
            case "discard" | "cancel":
                for each in [job, *self.descendants()]:
                    jobs.cancel(each)
            case "retry":
                jobs.retry(job)
            case "rerun" if answer not in jobs.by_id:
                settings = {k: v for k, v in job.settings.items() if k not in NOT_RERUN}
                settings |= {"payload": job.payload, "expires_in": job.given_lifetime}
                assert jobs.dispatch(answer, job.handler, settings) == answer


def unfinished_children(job):
    return [child for child in job.steps.children() if not child.has_ended and not child.is_doomed]
