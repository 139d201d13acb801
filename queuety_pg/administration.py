"""The app's methods for looking at jobs and steering queues."""

import time
from typing import Any

from queuety_pg.calls import Call
from queuety_pg.client import Client
from queuety_pg.errors import InvalidInput, JobFailed, WaitTimeout
from queuety_pg.options import Duration, to_count, to_id, to_name, to_optional_name, to_seconds
from queuety_pg.records import BatchRecord, JobRecord
from queuety_pg.steps import Pause, Steps, awaitable, blocking

overview: Call[dict[str, list[dict[str, Any]]]] = Call("queuety.overview()")


def last_failure(job_id: int) -> Call[dict[str, str] | None]:
    return Call("queuety.last_failure(%s)", [job_id])


def no_such_job(id: int) -> InvalidInput:
    return InvalidInput(f"there is no job {id}; it may be uncommitted, or have been purged")


def _id(value: int) -> int:
    return to_id("id", value, lowest=-(2**63))


class Administration(Client):
    def _get(self, id: int) -> Steps[JobRecord | None]:
        """The job, or None if there is none or it was purged."""
        return self._ask(Call("queuety.get_job(%s)", [_id(id)], JobRecord | None))

    def _wait(self, id: int, timeout: Duration | None = None) -> Steps[Any]:
        """The job's result once it completes. Raises JobFailed if it is buried or cancelled."""
        limit = float("inf") if timeout is None else to_seconds("timeout", timeout)
        began = time.monotonic()
        while (job := (yield from self._get(id))) and job.finished_at is None:
            waited = time.monotonic() - began
            if waited >= limit:
                raise WaitTimeout(f"job {id} is still {job.status} after {limit:g} s")
            # Asking costs only the one who waits; a notification would cost every job.
            yield Pause(min(max(waited / 10, 0.005), 0.5, limit - waited))
        if job is None:
            raise no_such_job(id)
        if job.status == "completed":
            return job.result

        failure = (yield from self._ask(last_failure(id))) if job.status == "buried" else None
        error = (
            JobFailed(failure["type"], failure["message"], failure["traceback"])
            if failure
            else JobFailed("Cancelled", f"job {id} was cancelled", "")
        )
        error.job = job
        raise error

    def _stats(self, queue: str | None = None) -> Steps[dict[str, int]]:
        """How many jobs have each status."""
        return self._ask(Call("queuety.stats(%s)", [to_optional_name("queue", queue)]))

    def _buried(self, queue: str | None = None) -> Steps[list[JobRecord]]:
        """The buried jobs, oldest first."""
        parameters = [to_optional_name("queue", queue)]
        return self._ask(Call("queuety.buried_jobs(%s)", parameters, list[JobRecord]))

    def _retry(self, id: int) -> Steps[bool]:
        """Gives a buried job one more execution, now. False if it is not buried."""
        return self._ask(Call("queuety.retry(%s)", [_id(id)]))

    def _retry_buried(self, queue: str | None = None) -> Steps[int]:
        """Retries every buried job, and returns how many."""
        return self._ask(Call("queuety.retry_buried(%s)", [to_optional_name("queue", queue)]))

    def _cancel(self, id: int) -> Steps[bool]:
        """Cancels a job and its descendants, stopping it if it runs. False if it has finished."""
        return self._ask(Call("queuety.cancel(%s)", [_id(id)]))

    def _recover(self) -> Steps[int]:
        """Takes back the jobs of silent workers, and returns how many."""
        return self._ask(Call("queuety.recover()"))

    def _pause(self, queue: str) -> Steps[None]:
        """Stops claims from the queue. Running jobs finish."""
        yield from self._ask(Call("queuety.pause(%s)", [to_name("queue", queue)]))

    def _resume(self, queue: str) -> Steps[None]:
        yield from self._ask(Call("queuety.resume(%s)", [to_name("queue", queue)]))

    def _purge(
        self, older_than: Duration, status: str | None = None, queue: str | None = None
    ) -> Steps[int]:
        """Deletes finished jobs, and returns how many. Buried ones go only with status="buried"."""
        parameters = [
            to_seconds("older_than", older_than),
            to_optional_name("status", status),
            to_optional_name("queue", queue),
        ]
        return self._ask(Call("queuety.purge(make_interval(secs => %s), %s, %s)", parameters))

    def _set_budget(
        self, units: int | None, queue: str | None = None, group: str | None = None
    ) -> Steps[None]:
        """Caps the cost of a queue's or a group's running jobs. None removes the cap."""
        parameters = [
            None if units is None else to_count("units", units),
            to_optional_name("queue", queue),
            to_optional_name("group", group),
        ]
        yield from self._ask(Call("queuety.set_budget(%s, %s, %s)", parameters))

    def _get_batch(self, id: int) -> Steps[BatchRecord | None]:
        """A tracked batch's progress."""
        return self._ask(Call("queuety.get_batch(%s)", [_id(id)], BatchRecord | None))

    def _cancel_batch(self, id: int) -> Steps[bool]:
        """Cancels a tracked batch's unfinished jobs. False if it is finished or cancelled."""
        return self._ask(Call("queuety.cancel_batch(%s)", [_id(id)]))

    get, aget = blocking(_get), awaitable(_get)
    wait, await_ = blocking(_wait), awaitable(_wait)
    stats, astats = blocking(_stats), awaitable(_stats)
    buried, aburied = blocking(_buried), awaitable(_buried)
    retry, aretry = blocking(_retry), awaitable(_retry)
    retry_buried, aretry_buried = blocking(_retry_buried), awaitable(_retry_buried)
    cancel, acancel = blocking(_cancel), awaitable(_cancel)
    recover, arecover = blocking(_recover), awaitable(_recover)
    pause, apause = blocking(_pause), awaitable(_pause)
    resume, aresume = blocking(_resume), awaitable(_resume)
    purge, apurge = blocking(_purge), awaitable(_purge)
    set_budget, aset_budget = blocking(_set_budget), awaitable(_set_budget)
    get_batch, aget_batch = blocking(_get_batch), awaitable(_get_batch)
    cancel_batch, acancel_batch = blocking(_cancel_batch), awaitable(_cancel_batch)
