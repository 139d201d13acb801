"""What the person on call should look at first."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from queuety_pg.dashboard.charts import Chart
from queuety_pg.dashboard.formatting import counted, duration, figure
from queuety_pg.dashboard.queue_counts import total

_LONG_WAIT_SECONDS = 300
_HIGH_FAILURE_SHARE = 0.1
_FEW = 3


@dataclass(frozen=True)
class Concern:
    text: str
    path: str
    query: dict[str, str] = field(default_factory=dict)
    is_urgent: bool = False  # jobs are stuck, and will stay so until someone acts


def find_concerns(
    state: dict[str, Any], schedules: list[dict[str, Any]], completions: Chart, failures: Chart
) -> list[Concern]:
    """A few of each kind come first, so that many of one kind do not hide the others."""
    kinds = (
        _unserved(state),
        _held_lines(state["held_lines"]),
        _silent_workers(state),
        _failures(state["queues"], completions, failures),
        _schedules(schedules, has_workers=bool(state["workers"])),
        _held_up(state["queues"]),
    )
    leading = [concern for kind in kinds for concern in itertools.islice(kind, _FEW)]
    return [*leading, *itertools.chain(*kinds)]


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


def _silent_workers(state: dict[str, Any]) -> Iterator[Concern]:
    for worker in [*state["silent_workers"], *(w for w in state["workers"] if w["is_silent"])]:
        text = (
            f"Worker {worker['name']} has been silent for {duration(worker['silent_seconds'], 1)}"
        )
        if worker["processing"]:
            text += f", and holds {counted(worker['processing'], 'job')}"
        yield Concern(text, "/jobs", {"status": "processing"})


def _failures(
    queues: list[dict[str, Any]], completions: Chart, failures: Chart
) -> Iterator[Concern]:
    failed, completed = failures.series().total, completions.series().total
    if failed and (share := failed / (failed + completed)) >= _HIGH_FAILURE_SHARE:
        text = f"{share:.0%} of attempts failed in the last {failures.period.name}"
        yield Concern(text, "/failures", {"period": failures.period.key})
    buried = total(queues, "buried")
    if buried.value:
        yield Concern(f"{figure(*buried, 'job')} buried", "/buried")


def _schedules(schedules: list[dict[str, Any]], has_workers: bool) -> Iterator[Concern]:
    troubled = []
    for schedule in schedules:
        # While no worker runs, none declares anything.
        problems = [p for p in schedule["problems"] if has_workers or p["kind"] != "undeclared"]
        if problems:
            troubled.append((schedule["name"], problems[0]["message"]))
    for name, message in troubled[:_FEW]:
        yield Concern(f"Schedule {name}: {message}", "/schedules", {"search": name})
    if troubled[_FEW:]:
        yield Concern("More schedules have problems", "/schedules", {"show": "problems"})


def _held_up(queues: list[dict[str, Any]]) -> Iterator[Concern]:
    for queue in sorted(queues, key=lambda q: (not q["paused"], -(q["oldest_due_seconds"] or 0))):
        name, its_jobs = queue["queue"], {"status": "pending", "queue": queue["queue"]}
        if queue["paused"]:
            yield Concern(f"{name} is paused", "/jobs", its_jobs)
        elif (wait := queue["oldest_due_seconds"] or 0) >= _LONG_WAIT_SECONDS:
            text = f"{name} is {duration(wait, 1)} behind"
            yield Concern(text, "/jobs", its_jobs | {"state": "due"})
