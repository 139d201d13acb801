"""The app's methods for operators: retrying, cancelling, pausing, purging and limiting."""

from queuety_pg.database import queries
from queuety_pg.database.call import Call
from queuety_pg.database.connector import Connector
from queuety_pg.dispatching.limits import LimitSetter, concurrency_change, rate_change
from queuety_pg.values.checks import Duration


class Administration:
    _connector: Connector
    _limits: LimitSetter

    def retry(self, id: int, from_step: str | None = None) -> bool:
        """Gives a buried job one more execution, now. False if it is not buried.

        With `from_step`, it forgets that step and those stored after it, which then run again.
        """
        return self._connector.run(_retry(id, from_step))

    async def aretry(self, id: int, from_step: str | None = None) -> bool:
        return await self._connector.arun(_retry(id, from_step))

    def retry_buried(self, queue: str | None = None) -> int:
        """Retries every buried job, and returns how many."""
        return self._connector.run(queries.retry_buried(queue))

    async def aretry_buried(self, queue: str | None = None) -> int:
        return await self._connector.arun(queries.retry_buried(queue))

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
