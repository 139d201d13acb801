"""The counts in `queuety.overview()`, each with how far it can be trusted."""

from typing import Any, NamedTuple

from queuety_pg.dashboard.charts import Chart, Series

FIGURES = ("pending", "due", "processing", "completed", "buried", "cancelled")

Queue = dict[str, Any]


class Count(NamedTuple):
    value: int
    accuracy: str


def as_in_backlog(queue: Queue) -> Queue:
    """In `queuety_backlog`, nothing is due on a paused queue."""
    if not queue["paused"]:
        return queue
    estimated = [figure for figure in queue["estimated"] if figure != "due"]
    unbounded = {key: value for key, value in queue.items() if key != "due_at_least"}
    return unbounded | {"due": 0, "oldest_due_seconds": None, "estimated": estimated}


def total(queues: list[Queue], figure: str) -> Count:
    """Poor estimates of many queues add up to a good one. Those of a few do not."""
    estimate: int = sum(queue[figure] for queue in queues)
    unsure = [queue for queue in queues if f"{figure}_at_least" in queue]
    sure = estimate - sum(queue[figure] for queue in unsure)
    if len(unsure) < 10 and sure < estimate * 0.75:
        return Count(sure + sum(queue[f"{figure}_at_least"] for queue in unsure), "at least")
    is_estimate = any(figure in queue["estimated"] for queue in queues)
    return Count(estimate, "estimate" if is_estimate else "exact")


def with_counts(shown: list[Queue], queues: list[Queue], completions: Chart) -> list[Queue]:
    """Adds "counts", a Count for each figure, and "throughput" to the queues that are shown."""
    is_sampled = any({"completed", "cancelled"} & set(queue["estimated"]) for queue in queues)
    rows = []
    for queue in shown:
        counts = {figure: _count(queue, figure, is_sampled) for figure in FIGURES}
        throughput = completions.series(queue["queue"])
        counts["completed"] = reconciled(counts["completed"], throughput)
        rows.append(queue | {"counts": counts, "throughput": throughput})
    return rows


def reconciled(completed: Count, throughput: Series) -> Count:
    """The period's jobs are among the completed ones, though the sample of those may miss them."""
    if completed.accuracy == "exact" or throughput.total <= completed.value:
        return completed
    is_estimate = "estimate" in (completed.accuracy, throughput.accuracy)
    return Count(throughput.total, "estimate" if is_estimate else "at least")


def _count(queue: Queue, figure: str, is_history_sampled: bool) -> Count:
    if f"{figure}_at_least" in queue:
        return Count(queue[f"{figure}_at_least"], "at least")
    if figure in queue["estimated"]:
        return Count(queue[figure], "estimate")
    is_missed = is_history_sampled and figure in ("completed", "cancelled")
    return Count(queue[figure], "at least" if is_missed else "exact")
