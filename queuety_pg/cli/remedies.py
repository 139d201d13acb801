"""The commands that `inspect` suggests for a job that has failed or is stuck."""

from collections.abc import Iterator

from queuety_pg.cli.output import command_line
from queuety_pg.database.queries import Row

Remedy = tuple[str, str]  # a command, and what it does


def remedies(job: Row) -> Iterator[Remedy]:
    if job["status"] == "buried":
        despite = ", though its batch was cancelled" * job["is_batch_cancelled"]
        yield from _for_buried(job["id"], f"runs it again{despite}")
    elif blocker := job["blocker"]:
        yield command_line("inspect", blocker["id"]), "shows the job that blocks it"
        if blocker["status"] == "buried":
            yield from _for_buried(blocker["id"], "runs that job again")
    elif job["status"] == "pending":
        yield from _for_waiting(job)
    elif job["worker"] and job["worker"]["is_silent"]:
        yield command_line("recover"), "takes it back once the worker's lease has run out"


def _for_buried(id: int, effect_of_retry: str) -> Iterator[Remedy]:
    yield command_line("retry", id), effect_of_retry
    yield command_line("edit", id, "--payload", "JSON"), "corrects its payload first"
    yield command_line("skip", id), "lets what waits for it go on"
    yield command_line("discard", id), "cancels it and its descendants"


def _for_waiting(job: Row) -> Iterator[Remedy]:
    """The database gives its reasons as sentences, which are told apart by how they begin."""
    id, queue = job["id"], job["queue"]
    rate_flag = ["--rate-key", key] if (key := job["rate_key"]) else ["--handler", job["handler"]]
    by_reason: dict[str | tuple[str, ...], tuple[list[object], str]] = {
        "not due": (["run-now", id], "skips its delay"),
        "queue paused": (["resume", queue], "lets its queue run"),
        ("no live worker", "it has steps, and no live worker"): (
            ["work", "--app", "MODULE:NAME", "--queue", queue],
            "starts a worker",
        ),
        "group full": (["limit", "MAX", "--group", job["group"]], "raises the limit"),
        "rate window": (["limit", "MAX", "--window", "TIME", *rate_flag], "raises the limit"),
        "budget of group": (["budget", "UNITS", "--group", job["group"]], "raises the budget"),
        "budget of queue": (["budget", "UNITS", "--queue", queue], "raises the budget"),
    }
    for start, (words, effect) in by_reason.items():
        if any(reason.startswith(start) for reason in job["waiting_because"]):
            yield command_line(*words), effect
    for step in job["steps"]:
        if step["state"] == "waiting" and step["kind"] == "receive":
            yield command_line("signal", id, step["signal"]), "sends what it waits for"
    if not job["waiting_because"]:
        yield command_line("backlog", "--queue", queue), "shows how many jobs are due"
