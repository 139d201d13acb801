"""What the person on call should look at first."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from queuety_pg.dashboard.charts import Activity
from queuety_pg.dashboard.formatting import counted, duration

_LONG_WAIT_SECONDS = 300
_HIGH_FAILURE_SHARE = 0.1


@dataclass(frozen=True)
class Concern:
    text: str
    path: str
    query: dict[str, str] = field(default_factory=dict)
    is_urgent: bool = False  # jobs are stuck, and will stay so until someone acts


def total(queues: list[dict[str, Any]], figure: str) -> tuple[int, bool]:
    """A figure summed over the queues, and whether it is an estimate."""
    return sum(q[figure] for q in queues), any(figure in q["estimated"] for q in queues)


def find_concerns(
    state: dict[str, Any], schedules: list[dict[str, Any]], activity: Activity
) -> list[Concern]:
    return [
        *_unserved(state),
        *_held_lines(state["held_lines"]),
        *_failures(state["queues"], activity),
        *_held_up(state["queues"]),
        *(
            Concern(f"Schedule {schedule['name']} could not dispatch its job", "/schedules")
            for schedule in schedules
            if schedule["last_error"]
        ),
        *(
            Concern(f"No live worker declares schedule {schedule['name']}", "/schedules")
            for schedule in schedules
            if schedule["is_undeclared"] and state["workers"]
        ),
    ]


def _unserved(state: dict[str, Any]) -> Iterator[Concern]:
    if state["unserved"] and not state["workers"]:
        text = "No worker is running, and jobs are waiting"
        yield Concern(text, "/jobs", {"status": "pending"}, is_urgent=True)
        return
    for waiting in state["unserved"]:
        queue, handler = waiting["queue"], waiting["handler"]
        verb = "can resume the steps of" if "needs_step_support" in waiting else "runs"
        its_jobs = {"status": "pending", "queue": queue, "handler": handler}
        text = f"No live worker {verb} {handler} on {queue}"
        yield Concern(text, "/jobs", its_jobs, is_urgent=True)


def _held_lines(queues: list[dict[str, Any]]) -> Iterator[Concern]:
    for held in queues:
        for line in held["first"]:
            text = f"Buried job {line['job_id']} holds the line of order key {line['order_key']}"
            yield Concern(text, f"/jobs/{line['job_id']}", is_urgent=True)
        if others := held["lines"] - len(held["first"]):
            lines = counted(others, "more line", held["has_more"])
            text = f"Buried jobs hold {lines} on {held['queue']}"
            yield Concern(text, "/buried", {"queue": held["queue"]}, is_urgent=True)


def _failures(queues: list[dict[str, Any]], activity: Activity) -> Iterator[Concern]:
    failed, completed = activity.series("failed").total, activity.series("completed").total
    if failed and (share := failed / (failed + completed)) >= _HIGH_FAILURE_SHARE:
        text = f"{share:.0%} of attempts failed in the last {activity.period.name}"
        yield Concern(text, "/#failing")
    buried, is_estimate = total(queues, "buried")
    if buried:
        yield Concern(f"{counted(buried, 'job', is_estimate)} buried", "/buried")


def _held_up(queues: list[dict[str, Any]]) -> Iterator[Concern]:
    for queue in queues:
        its_jobs = {"status": "pending", "queue": queue["queue"]}
        if queue["paused"]:
            yield Concern(f"{queue['queue']} is paused", "/jobs", its_jobs)
        elif (wait := queue["oldest_due_seconds"] or 0) >= _LONG_WAIT_SECONDS:
            yield Concern(f"{queue['queue']} is {duration(wait, 1)} behind", "/jobs", its_jobs)
