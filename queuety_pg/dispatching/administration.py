"""The app's methods for operators: repairing, cancelling, pausing, purging and limiting."""

from queuety_pg.database import queries
from queuety_pg.database.call import Call
from queuety_pg.database.connector import Connector
from queuety_pg.dispatching.actions import Action, ActionTaker
from queuety_pg.dispatching.limits import LimitSetter, concurrency_change, rate_change
from queuety_pg.values.checks import Duration


class Administration:
    _connector: Connector
    _limits: LimitSetter
    _actions: ActionTaker

    def retry(self, id: int, from_step: str | None = None) -> bool:
        """Gives a buried job one more execution, now. False if it is not buried.

        With `from_step`, it forgets that step and those stored after it, which then run again.
        """
        return self._connector.run(_retry(id, from_step))

    async def aretry(self, id: int, from_step: str | None = None) -> bool:
        return await self._connector.arun(_retry(id, from_step))

    def retry_buried(self, queue: str | None = None) -> int:
        """Retries all buried jobs, except those of cancelled batches, and returns how many."""
        return self._connector.run(queries.retry_buried(queue))

    async def aretry_buried(self, queue: str | None = None) -> int:
        return await self._connector.arun(queries.retry_buried(queue))

    def run_now(self, id: int) -> bool:
        """Makes a delayed or backing-off job due. False if there is no delay to skip.

        Its limits, order key, parents and waits still hold.
        """
        return self._actions.take(Action("run_now", id), queries.run_now(id))

    async def arun_now(self, id: int) -> bool:
        return await self._actions.atake(Action("run_now", id), queries.run_now(id))

    def set_payload(self, id: int, payload: object) -> bool:
        """Replaces a pending or buried job's payload. False if it is neither."""
        return self._actions.take(*_set_payload(id, payload))

    async def aset_payload(self, id: int, payload: object) -> bool:
        return await self._actions.atake(*_set_payload(id, payload))

    def rerun(self, id: int) -> int:
        """Dispatches a finished job anew, and returns the new job's id."""
        return self._actions.take(Action("rerun", id), queries.rerun(id))

    async def arerun(self, id: int) -> int:
        return await self._actions.atake(Action("rerun", id), queries.rerun(id))

    def skip(self, id: int) -> bool:
        """Completes a pending or buried job without running it. False if it is neither."""
        return self._actions.take(Action("skip", id), queries.skip(id))

    async def askip(self, id: int) -> bool:
        return await self._actions.atake(Action("skip", id), queries.skip(id))

    def discard(self, id: int) -> bool:
        """Cancels a pending or buried job, and its descendants. False if it is neither."""
        return self._actions.take(Action("discard", id), queries.discard(id))

    async def adiscard(self, id: int) -> bool:
        return await self._actions.atake(Action("discard", id), queries.discard(id))

    def cancel(self, id: int) -> bool:
        """Cancels a job and its descendants, stopping it if it runs. False if it has finished."""
        return self._connector.run(queries.cancel(id))

    async def acancel(self, id: int) -> bool:
        return await self._connector.arun(queries.cancel(id))

    def cancel_batch(self, id: int) -> bool:
        """Cancels a tracked batch's unfinished jobs. False if it is finished or cancelled."""
        return self._connector.run(queries.cancel_batch(id))

    async def acancel_batch(self, id: int) -> bool:
        return await self._connector.arun(queries.cancel_batch(id))

    def recover(self) -> int:
        """Takes back the jobs of silent workers, and returns how many."""
        return self._connector.run(queries.recover())

    async def arecover(self) -> int:
        return await self._connector.arun(queries.recover())

    def pause(self, queue: str) -> None:
        """Stops claims from the queue. Running jobs finish."""
        self._connector.run(queries.pause(queue))

    async def apause(self, queue: str) -> None:
        await self._connector.arun(queries.pause(queue))

    def resume(self, queue: str) -> None:
        """Lets workers claim from a paused queue again."""
        self._connector.run(queries.resume(queue))

    async def aresume(self, queue: str) -> None:
        await self._connector.arun(queries.resume(queue))

    def run_schedule(self, name: str) -> int:
        """Dispatches a schedule's job now, and returns its id."""
        return self._actions.take(Action("run_schedule", name), queries.run_schedule(name))

    async def arun_schedule(self, name: str) -> int:
        return await self._actions.atake(Action("run_schedule", name), queries.run_schedule(name))

    def pause_schedule(self, name: str) -> bool:
        """Stops a schedule's ticks, even across deploys. False if it was paused already."""
        return self._actions.take(Action("pause_schedule", name), queries.pause_schedule(name))

    async def apause_schedule(self, name: str) -> bool:
        return await self._actions.atake(
            Action("pause_schedule", name), queries.pause_schedule(name)
        )

    def resume_schedule(self, name: str) -> bool:
        """Lets a schedule tick again. False if it was not paused."""
        return self._actions.take(Action("resume_schedule", name), queries.resume_schedule(name))

    async def aresume_schedule(self, name: str) -> bool:
        return await self._actions.atake(
            Action("resume_schedule", name), queries.resume_schedule(name)
        )

    def purge(
        self, older_than: Duration, status: str | None = None, queue: str | None = None
    ) -> int:
        """Deletes finished jobs, and returns how many. Buried ones go only with status="buried"."""
        return self._connector.run(queries.purge(older_than, status, queue))

    async def apurge(
        self, older_than: Duration, status: str | None = None, queue: str | None = None
    ) -> int:
        return await self._connector.arun(queries.purge(older_than, status, queue))

    def set_budget(
        self, units: int | None, queue: str | None = None, group: str | None = None
    ) -> None:
        """Caps the cost of a queue's or a group's running jobs. None removes the cap."""
        self._connector.run(queries.set_budget(units, queue, group))

    async def aset_budget(
        self, units: int | None, queue: str | None = None, group: str | None = None
    ) -> None:
        await self._connector.arun(queries.set_budget(units, queue, group))

    def set_concurrency_limit(self, limit: int | None, group: str) -> None:
        """Limits a group's running jobs, whatever limit they carry. None removes the limit."""
        self._limits.apply(concurrency_change(limit, group))

    async def aset_concurrency_limit(self, limit: int | None, group: str) -> None:
        await self._limits.aapply(concurrency_change(limit, group))

    def set_rate_limit(
        self, limit: tuple[int, Duration] | None, key: str | None = None, handler: str | None = None
    ) -> None:
        """Limits a rate key or a handler to (max, seconds), whatever its jobs carry.

        None removes the limit.
        """
        self._limits.apply(rate_change(limit, key, handler))

    async def aset_rate_limit(
        self, limit: tuple[int, Duration] | None, key: str | None = None, handler: str | None = None
    ) -> None:
        await self._limits.aapply(rate_change(limit, key, handler))


def _retry(id: int, from_step: str | None) -> Call[bool]:
    return queries.retry(id) if from_step is None else queries.retry_from_step(id, from_step)


def _set_payload(id: int, payload: object) -> tuple[Action, Call[bool]]:
    payload = {} if payload is None else payload  # as in a dispatch
    return Action("set_payload", id, payload), queries.set_payload(id, payload)
