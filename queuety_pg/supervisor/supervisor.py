"""Keeps worker processes running. It runs no handler, so no handler can stop it."""

import asyncio
import dataclasses
import itertools
import math
import signal
import time
from contextlib import suppress

from queuety_pg.database import queries
from queuety_pg.logs import logger
from queuety_pg.supervisor.child_handle import ChildHandle
from queuety_pg.supervisor.child_main import LONGEST_EXIT, ChildConfig
from queuety_pg.supervisor.init_duties import adopts_orphans, reap_orphans
from queuety_pg.supervisor.position import MOST_PROCESSES, Position
from queuety_pg.supervisor.program_guard import ProgramGuard
from queuety_pg.supervisor.signals import RELOAD, STOP_NOW, drain_signals
from queuety_pg.supervisor.terminal import TerminalModes
from queuety_pg.values.errors import DatabaseUnavailable, QueuetyError
from queuety_pg.worker.maintenance import Maintenance
from queuety_pg.worker.shared_state import SUSPECTS, WORKER_ID, Stage
from queuety_pg.worker.spec import WorkerSpec

_TICK = 0.1
_FROZEN = 2.0  # a process that is frozen for this long cannot be expected to stop a job itself
_AFTER_GRACE = 2.0  # for a process to hand back its jobs and end
_RETIRE_TIMEOUT = 5.0
_HEALTHY_UPTIME = 30.0
_PAUSE_AFTER_FAILED_START = 2.0


def _ignore_reloader() -> None:
    """It repeats its signals until we have exited, which would cut the log and atexit short."""
    for number in (*drain_signals(), RELOAD, STOP_NOW):
        asyncio.get_running_loop().remove_signal_handler(number)
        signal.signal(number, signal.SIG_IGN)


class Supervisor:
    def __init__(
        self, spec: WorkerSpec, config: ChildConfig, workers: int, reload_grace: float | None = None
    ) -> None:
        """`reload_grace` is given if a reloader has started this process."""
        self._spec = spec
        self._settings = spec.settings
        self._config = config
        self._workers = workers
        self._reload_grace = reload_grace
        self._is_debugging = config.options.is_debugging
        self._terminal = TerminalModes() if self._is_debugging else None
        self.most_processes = workers * MOST_PROCESSES
        self._maintenance = Maintenance(spec, self._worker_ids, self._on_lost)
        self.processes: set[ChildHandle] = set()
        self.crashes = 0
        self._stopping = asyncio.Event()
        self._is_hurried = False  # it has been told to stop now, or to make way for a reload
        self._kill_at = math.inf
        self._failure: BaseException | None = None

    async def run(self) -> None:
        self._guard = ProgramGuard()
        if adopts_orphans():
            asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self._reap)
            self._reap()
        try:
            await self._maintenance.prepare()
            self._heed_signals()
            self._log_start()
            duties = asyncio.create_task(self._maintain())
            async with asyncio.TaskGroup() as self._tasks:
                for _ in range(self._workers):
                    # Two processes could not share the terminal.
                    position = Position(1) if self._is_debugging else Position()
                    self._tasks.create_task(self._keep_one_running(position))
            duties.cancel()
            await asyncio.wait([duties], timeout=1)
        finally:
            self._guard.close()
            await self._maintenance.close()
            if self._reload_grace is not None:
                _ignore_reloader()
        if self._failure is not None:
            raise self._failure

    def health_problem(self) -> str | None:
        """Why no job can be worked just now, if none can. Other threads may ask."""
        if self._maintenance.seconds_since_heartbeat() > self._settings.stale_timeout:
            was_outage = self._maintenance.connection.was_outage
            return "the database is out of reach" if was_outage else "heartbeats are failing"
        is_up = self._stopping.is_set() or any(p.worker_id for p in list(self.processes))
        return None if is_up else "no worker process is running"

    def _log_start(self) -> None:
        options, handlers = self._config.options, self._spec.handler_settings
        used = {settings.get("queue", "default") for settings in handlers.values()}
        unserved = ", ".join(sorted(used - set(options.queues or used)))
        logger.info(
            "serving %s with %d handler(s), %d process(es) of %d job(s) each%s",
            f"queue(s) {', '.join(options.queues)}" if options.queues else "all queues",
            len(handlers),
            self._workers,
            options.concurrency,
            unserved and f"; not serving {unserved}, where some handlers' jobs go",
        )

    async def _maintain(self) -> None:
        try:
            await self._maintenance.run()
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        self._failure = self._failure or error
        self._stop(signal.SIGTERM, self._settings.shutdown_grace)

    def _reap(self) -> None:
        reap_orphans({process.pid: process.has_exited for process in self.processes})

    def _heed_signals(self) -> None:
        heed = asyncio.get_running_loop().add_signal_handler
        has_reloader = self._reload_grace is not None
        if self._reload_grace is not None:
            heed(RELOAD, self._make_way, self._reload_grace)
        if has_reloader or self._is_debugging:
            heed(STOP_NOW, self._stop_now)
        # One Ctrl-C comes from both the terminal and the reloader, so that one does the counting.
        for number in drain_signals():
            heed(number, self._drain if has_reloader else self._on_signal)

    def _on_signal(self) -> None:
        if self._stopping.is_set():
            self._stop_now()
        else:
            self._drain()

    def _drain(self) -> None:
        if not self._stopping.is_set():
            grace = self._settings.shutdown_grace
            logger.info("stopping: running jobs have %g s; signal again to stop now", grace)
            self._stop(signal.SIGTERM, grace)

    def _stop_now(self) -> None:
        if not self._is_hurried:
            logger.info("stopping now")
        self._is_hurried = True
        self._stop(STOP_NOW, 0)

    def _make_way(self, grace: float) -> None:
        if not self._is_hurried:
            self._is_hurried = True
            self._stop(signal.SIGTERM, grace)
            asyncio.get_running_loop().call_later(grace, self._stop, STOP_NOW, 0)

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
                process.shared.header[WORKER_ID] = 0  # after a failover, it may become another's

    async def _keep_one_running(self, position: Position) -> None:
        is_finite = self._config.options.mode != "work"
        crashes = 0
        while started := await self._start_process(position, self._config):
            process, watch = started
            suspects = self._tasks.create_task(self._run_suspects(position, process))
            await process.needs_replacement.wait()

            if is_finite:  # another process is needed only if this one leaves jobs behind
                has_left_jobs = any([await watch, await suspects])
                if process.stage == Stage.STARTING and not self._stopping.is_set():
                    self._fail(QueuetyError("a worker process could not start; see above"))
                if self._config.options.mode == "once" or (
                    process.stage == Stage.DONE and not has_left_jobs
                ):
                    return

            has_crashed = process.stage <= Stage.SERVING and not process.was_killed
            was_brief = time.monotonic() - process.started_at < _HEALTHY_UPTIME
            crashes = crashes + 1 if has_crashed and was_brief else 0
            if crashes > 1:
                # A process that cannot start is tried less and less often. One that crashed while
                # serving is replaced soon, or a few jobs that crash would hold up all the others.
                longest = 30 if process.stage == Stage.STARTING else 1
                await self._pause(min(0.1 * 2 ** min(crashes, 10), longest))

    async def _run_suspects(self, position: Position, holder: ChildHandle) -> bool:
        """Starts processes for the jobs that must run alone. Returns whether it started any."""
        has_started = False
        while not (holder.needs_replacement.is_set() or self._stopping.is_set()):
            if holder.shared.header[SUSPECTS] and holder.worker_id and not position.is_full:
                options = dataclasses.replace(
                    self._config.options, concurrency=1, suspects_of=holder.worker_id
                )
                config = dataclasses.replace(self._config, options=options)
                if started := await self._start_process(position, config):
                    (process, watch), has_started = started, True
                    await asyncio.wait([watch])
                    await self._pause(
                        _PAUSE_AFTER_FAILED_START if process.stage == Stage.STARTING else 0
                    )
            with suppress(TimeoutError):
                await asyncio.wait_for(holder.needs_replacement.wait(), _TICK)
        return has_started

    async def _start_process(
        self, position: Position, config: ChildConfig
    ) -> tuple[ChildHandle, asyncio.Task[int]] | None:
        """Waits for room. Returns the process and its watch, or None if we are stopping."""
        await position.enter()
        if self._stopping.is_set():
            position.leave()
            return None
        taken = {process.number for process in self.processes}
        number = next(number for number in itertools.count() if number not in taken)
        process = ChildHandle(dataclasses.replace(config, number=number))
        self.processes.add(process)
        self._guard.watch(process.pid for process in self.processes)
        watch = self._tasks.create_task(self._watch(process))
        watch.add_done_callback(lambda _: position.leave())
        return process, watch

    async def _pause(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stopping.wait(), seconds)

    async def _watch(self, process: ChildHandle) -> int:
        """Watches the process until it ends, and returns how many jobs had to be taken back."""
        while not process.has_exited():
            if process.stage == Stage.REPLACING:
                process.needs_replacement.set()
            if not process.was_killed and (reason := await self._reason_to_kill(process)):
                self._kill(process, reason)
            await asyncio.sleep(
                _TICK / 10 if process.was_killed or process.stage >= Stage.DONE else _TICK
            )
        if self._terminal:
            self._terminal.restore()
        process.needs_replacement.set()
        try:
            return await self._take_back_jobs(process) if await self._end_programs(process) else 0
        finally:
            self.processes.remove(process)
            self._guard.watch(process.pid for process in self.processes)
            process.close()

    async def _end_programs(self, process: ChildHandle) -> bool:
        """Its lease is renewed meanwhile, so that no retry starts. False if we had to give up."""
        began = time.monotonic()
        for look in itertools.count():
            if not process.kill_programs():
                break
            if look == 50:
                logger.warning("waiting for programs that worker process %d started", process.pid)
            if time.monotonic() > max(self._kill_at, began + _AFTER_GRACE):
                logger.warning("programs will not end; other workers will recover their jobs")
                return False
            await asyncio.sleep(_TICK / 2)
        return True

    async def _reason_to_kill(self, process: ChildHandle) -> str | None:
        now = time.monotonic()
        process.check_progress(now)
        if process.stage >= Stage.DONE:  # it has stopped ticking, and only runs its hooks now
            limit = LONGEST_EXIT + 1
            if self._is_debugging:  # a hook may be at a breakpoint
                limit = _AFTER_GRACE if self._is_hurried else math.inf
            is_late = process.frozen_for > limit
            return "its shutdown hooks hang" if is_late else None
        if now > self._kill_at:
            return "it did not stop in time"
        if process.frozen_for < min(_FROZEN, self._settings.stale_timeout):
            return None

        running = process.shared.running()
        if process.is_suspended() or not running:
            # Some debuggers suspend every thread.
            is_stale = process.frozen_for > self._settings.stale_timeout and not self._is_debugging
            return "it has stopped responding" if is_stale else None
        if overdue := [job_id for job_id, deadline in running.items() if now > deadline]:
            return f"it is frozen, and job {overdue[0]} is past its time limit"
        with suppress(DatabaseUnavailable):
            if await self._maintenance.connection.run(queries.any_cancelled(list(running))):
                return "it is frozen, and one of its jobs was cancelled"
        await asyncio.sleep(4 * _TICK)
        return None

    def _kill(self, process: ChildHandle, reason: str) -> None:
        logger.warning("killing worker process %d: %s", process.pid, reason)
        process.kill()

    async def _take_back_jobs(self, process: ChildHandle) -> int:
        running, now, cause = process.shared.running(), time.monotonic(), process.exit_description()
        has_crashed = process.stage < Stage.DONE and not process.was_killed
        if has_crashed and not (self._stopping.is_set() and process.stage == Stage.STARTING):
            self.crashes += 1
            logger.error("worker process %d %s", process.pid, cause)
        if not process.worker_id:
            return 0

        overdue = [job_id for job_id, deadline in running.items() if now > deadline]
        suspects = list(running) if has_crashed else []
        call = queries.retire_worker(process.worker_id, suspects, overdue, cause)
        retiring = asyncio.create_task(self._maintenance.connection.run_with_retries(call))
        while not (await asyncio.wait([retiring], timeout=_RETIRE_TIMEOUT))[0]:
            if self._stopping.is_set():
                retiring.cancel()
                logger.warning("the database is unreachable; other workers will recover the jobs")
                return 0
        try:
            return retiring.result()
        except QueuetyError as error:
            self._fail(error)
            return 0
