"""Keeps worker processes running. It runs no handler, so no handler can stop it."""

import asyncio
import dataclasses
import itertools
import math
import signal
import time
from contextlib import suppress

from queuety_pg.app import Queuety
from queuety_pg.calls import Call, array
from queuety_pg.errors import DatabaseUnavailable, QueuetyError
from queuety_pg.logs import logger
from queuety_pg.worker.board import Stage
from queuety_pg.worker.child import HOOK_PATIENCE, STOP_NOW, Orders
from queuety_pg.worker.process import WorkerProcess
from queuety_pg.worker.upkeep import Upkeep

_TICK = 0.1
_FROZEN = 2.0  # without a pulse for this long, a process cannot be expected to stop a job itself
_AFTER_GRACE = 2.0  # for a process to hand back its jobs and end
_RETIRE_PATIENCE = 5.0
_HEALTHY_LIFE = 30.0


class Supervisor:
    def __init__(self, app: Queuety, orders: Orders, workers: int) -> None:
        self._app = app
        self._settings = app._settings
        self._orders = orders
        self._workers = workers
        self._upkeep = Upkeep(app, orders.options.queues, self._worker_ids, self._on_lost)
        self.processes: set[WorkerProcess] = set()
        self.crashes = 0
        self._stopping = asyncio.Event()
        self._kill_at = math.inf
        self._failure: BaseException | None = None

    async def run(self) -> None:
        try:
            await self._upkeep.prepare()
            for number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, self._on_signal)
            self._announce()
            duties = asyncio.create_task(self._keep_up())
            async with asyncio.TaskGroup() as self._tasks:
                for _ in range(self._workers):
                    self._tasks.create_task(self._keep_seat_filled())
            duties.cancel()
            await asyncio.wait([duties], timeout=1)
        finally:
            await self._upkeep.link.close()
        if self._failure is not None:
            raise self._failure

    def ailment(self) -> str | None:
        """Why no job can be worked just now, if none can. Other threads may ask."""
        if self._upkeep.silence() > self._settings.stale_timeout:
            return "the database is out of reach"
        is_up = self._stopping.is_set() or any(p.worker_id for p in list(self.processes))
        return None if is_up else "no worker process is running"

    def _announce(self) -> None:
        options, handlers = self._orders.options, self._app._own_handlers()
        homes = {handler.settings.get("queue", "default") for handler in handlers.values()}
        unserved = sorted(homes - set(options.queues or homes))
        logger.info(
            "serving %s with %d handler(s), %d process(es) of %d job(s) each%s",
            f"queue(s) {', '.join(options.queues)}" if options.queues else "all queues",
            len(handlers),
            self._workers,
            options.concurrency,
            f"; not serving {', '.join(unserved)}, where some handlers' jobs go"
            if unserved
            else "",
        )

    async def _keep_up(self) -> None:
        try:
            await self._upkeep.run()
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        self._failure = self._failure or error
        self._stop(signal.SIGTERM, self._settings.shutdown_grace)

    def _on_signal(self) -> None:
        if self._stopping.is_set():
            logger.info("stopping now")
            self._stop(STOP_NOW, 0)
        else:
            grace = self._settings.shutdown_grace
            logger.info("stopping: running jobs have %g s; signal again to stop now", grace)
            self._stop(signal.SIGTERM, grace)

    def _stop(self, number: signal.Signals, grace: float) -> None:
        self._stopping.set()
        self._kill_at = min(self._kill_at, time.monotonic() + grace + _AFTER_GRACE)
        for process in self.processes:
            process.send(number)

    def _worker_ids(self) -> list[int]:
        return [process.worker_id for process in self.processes if process.worker_id]

    def _on_lost(self, worker_id: int) -> None:
        for process in self.processes:
            if process.worker_id == worker_id and not process.has_exited():
                self._kill(process, "its lease ran out, and its jobs have gone to other workers")

    async def _keep_seat_filled(self) -> None:
        is_finite = self._orders.options.mode != "work"
        crashes = 0
        while not self._stopping.is_set():
            process = self._start_process()
            watch = self._tasks.create_task(self._watch(process))
            await process.has_left_its_seat.wait()

            if is_finite:  # what it leaves behind decides whether there is more to do
                handed_back = await watch
                if process.stage == Stage.STARTING and not self._stopping.is_set():
                    self._fail(QueuetyError("a worker process could not start; see above"))
                if self._orders.options.mode == "once" or (
                    process.stage == Stage.DONE and not handed_back
                ):
                    return

            has_crashed = process.stage <= Stage.SERVING and not process.was_killed
            was_brief = time.monotonic() - process.born_at < _HEALTHY_LIFE
            crashes = crashes + 1 if has_crashed and was_brief else 0
            if crashes > 1:
                # A process that cannot start is slowed right down. One that got as far as
                # serving is not, or a few poison jobs would hold up all the others.
                longest = 30 if process.stage == Stage.STARTING else 1
                await self._pause(min(0.1 * 2 ** min(crashes, 10), longest))

    def _start_process(self) -> WorkerProcess:
        taken = {process.number for process in self.processes}
        number = next(number for number in itertools.count() if number not in taken)
        process = WorkerProcess(dataclasses.replace(self._orders, number=number))
        self.processes.add(process)
        return process

    async def _pause(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stopping.wait(), seconds)

    async def _watch(self, process: WorkerProcess) -> int:
        """Sees the process to its end, and returns how many jobs had to be taken back."""
        while not process.has_exited():
            if process.stage == Stage.LEAVING:
                process.has_left_its_seat.set()
            if not process.was_killed and (reason := await self._reason_to_kill(process)):
                self._kill(process, reason)
            await asyncio.sleep(
                _TICK / 10 if process.was_killed or process.stage >= Stage.DONE else _TICK
            )
        process.has_left_its_seat.set()
        try:
            return await self._take_back_jobs(process)
        finally:
            self.processes.remove(process)
            process.close()

    async def _reason_to_kill(self, process: WorkerProcess) -> str | None:
        now = time.monotonic()
        process.feel_pulse(now)
        if process.stage >= Stage.DONE:  # the pulse ends with the work; only hooks remain
            return "its shutdown hooks hang" if process.frozen_for > HOOK_PATIENCE + 1 else None
        if now > self._kill_at:
            return "it did not stop in time"
        if process.frozen_for < min(_FROZEN, self._settings.stale_timeout):
            return None

        running = process.board.running()
        if process.is_suspended() or not running:
            is_stale = process.frozen_for > self._settings.stale_timeout
            return "it has stopped responding" if is_stale else None
        if overdue := [job_id for job_id, deadline in running.items() if now > deadline]:
            return f"it is frozen, and job {overdue[0]} is past its time limit"
        with suppress(DatabaseUnavailable):
            call = Call[bool]("queuety.any_cancelled(%s)", [array(list(running))])
            if await self._upkeep.link.run(call):
                return "it is frozen, and one of its jobs was cancelled"
        await asyncio.sleep(4 * _TICK)
        return None

    def _kill(self, process: WorkerProcess, reason: str) -> None:
        logger.warning("killing worker process %d: %s", process.pid, reason)
        process.kill()

    async def _take_back_jobs(self, process: WorkerProcess) -> int:
        running, now = process.board.running(), time.monotonic()
        has_crashed = process.stage < Stage.DONE and not process.was_killed
        if has_crashed and not (self._stopping.is_set() and process.stage == Stage.STARTING):
            self.crashes += 1
            logger.error("worker process %d %s", process.pid, process.fate())
        if not process.worker_id:
            return 0

        overdue = [job_id for job_id, deadline in running.items() if now > deadline]
        suspects = list(running) if has_crashed else []
        retiring = asyncio.create_task(
            self._upkeep.retire(process.worker_id, suspects, overdue, process.fate())
        )
        while not (await asyncio.wait([retiring], timeout=_RETIRE_PATIENCE))[0]:
            if self._stopping.is_set():
                retiring.cancel()
                logger.warning("the database is unreachable; other workers will recover the jobs")
                return 0
        try:
            return retiring.result()
        except QueuetyError as error:
            self._fail(error)
            return 0
