"""The app: the one object that users hold. Each method hands its work to a component."""

import asyncio
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager
from typing import Any, ClassVar, NamedTuple, ParamSpec, Self, TypeVar, Unpack, overload

from queuety_pg.database import queries, schema
from queuety_pg.database.caller_migration import amigrate_on, migrate_on
from queuety_pg.database.connector import Connector
from queuety_pg.database.result_reader import ResultReader
from queuety_pg.dispatching import default_app
from queuety_pg.dispatching.actions import ActionTaker
from queuety_pg.dispatching.administration import Administration
from queuety_pg.dispatching.builders import PendingBatch, PendingChain, PendingJob
from queuety_pg.dispatching.dispatcher import (
    Chain,
    DatabaseDispatcher,
    ManyJobs,
    OneJob,
    ReplaceableDispatcher,
    TrackedBatch,
)
from queuety_pg.dispatching.finding import FilterArguments, JobFinder, make_filter
from queuety_pg.dispatching.items import (
    Dispatchable,
    JobLike,
    JobTemplate,
    make_item,
    to_items,
    to_members,
)
from queuety_pg.dispatching.limits import LimitSetter
from queuety_pg.dispatching.schedules import Timing, make_schedule
from queuety_pg.dispatching.signals import SignalSender
from queuety_pg.dispatching.waiting import Waiter
from queuety_pg.handlers.inline import InlineJob
from queuety_pg.handlers.mistakes import check_process_hook
from queuety_pg.handlers.plain import PlainSettings, plain_handler
from queuety_pg.handlers.registry import Registry
from queuety_pg.handlers.task import Task
from queuety_pg.handlers.task_handler import TaskSettings, task_handler, task_signature
from queuety_pg.running.handler import check_layers, to_layers
from queuety_pg.values.checks import Duration, to_name, to_optional_name
from queuety_pg.values.options import DispatchOptions
from queuety_pg.values.records import BatchRecord, JobRecord, ScheduleRecord
from queuety_pg.values.settings import SettingArguments

F = TypeVar("F", bound=Callable[..., Any])
P = ParamSpec("P")
R = TypeVar("R")


class Internals(NamedTuple):
    """An app's components, for this package's commands and integrations. They may change."""

    connector: Connector
    registry: Registry
    dispatcher: ReplaceableDispatcher
    limits: LimitSetter
    signals: SignalSender
    actions: ActionTaker


class Queuety(Administration):
    """A queue in one database. It connects on first use, and is safe across threads and fork."""

    _connector_class: ClassVar[type[Connector]] = Connector
    _registry_class: ClassVar[type[Registry]] = Registry

    def __init__(
        self,
        dsn: str | None = None,
        *,
        middleware: Sequence[Any] = (),
        **settings: Unpack[SettingArguments],
    ) -> None:
        module = sys._getframe(1).f_globals.get("__name__", "")  # noqa: SLF001
        self._connector = connector = self._connector_class({"dsn": dsn, **settings})
        self._registry = self._registry_class(middleware, module, lambda: connector.settings)
        self._dispatcher = ReplaceableDispatcher(DatabaseDispatcher(self._connector))
        self._limits = LimitSetter(self._connector)
        self._signals = SignalSender(connector)
        self._actions = ActionTaker(connector)
        self.internals = Internals(
            connector, self._registry, self._dispatcher, self._limits, self._signals, self._actions
        )
        default_app.track(self, is_open=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def set_default(self) -> None:
        """Makes this the app that job classes dispatch through."""
        default_app.choose(self)

    def close(self) -> None:
        """Closes the app's connections. Using it again opens new ones."""
        default_app.track(self, is_open=False)
        self._connector.close()

    async def aclose(self) -> None:
        await asyncio.to_thread(self.close)

    def migrate(self, api_schema: str | None = None, *, conn: object | None = None) -> None:
        """Installs or upgrades the schema, and publishes this app's handlers and schedules.

        With `conn`, all of that commits or rolls back with that connection's transaction.
        """
        settings = self._connector.settings
        publication = self._registry.publication(settings.retention_days)
        if conn is not None:
            migrate_on(conn, api_schema, publication)
            return
        schema.migrate(settings.dsn, api_schema)
        if publication:
            publication.publish(settings.dsn)

    async def amigrate(self, api_schema: str | None = None, *, conn: object | None = None) -> None:
        if conn is None:
            await asyncio.to_thread(self.migrate, api_schema)
        else:
            publication = self._registry.publication(self._connector.settings.retention_days)
            await amigrate_on(conn, api_schema, publication)

    def worker(
        self, queues: str | Sequence[str] = "default", *, concurrency: int = 10
    ) -> AbstractAsyncContextManager[None]:
        """For `async with`: works jobs in this process, async ones on the running event loop."""
        from queuety_pg.worker.embedded import run_embedded  # dispatchers start faster without it

        return run_embedded(self._registry, self._connector, queues, concurrency)

    # Declaring

    @overload
    def task(self, function: Callable[P, R], /, **settings: Unpack[TaskSettings]) -> Task[P, R]: ...
    @overload
    def task(
        self, /, **settings: Unpack[TaskSettings]
    ) -> Callable[[Callable[P, R]], Task[P, R]]: ...
    def task(self, function: Any = None, /, **settings: Unpack[TaskSettings]) -> Any:
        """Makes a task of the function that it decorates: its arguments are a job's payload."""
        if function is None:
            return lambda function: self.task(function, **settings)
        signature = task_signature(function, settings.pop("name", None))
        self._registry.add_handler(task_handler(function, signature, settings))
        return Task(self, function, signature)

    def handler(
        self, name: str, *, middleware: Sequence[Any] = (), **settings: Unpack[PlainSettings]
    ) -> Callable[[F], F]:
        """Registers the function that it decorates, which takes the payload."""
        to_name("a handler's name", name)

        def decorate(function: F) -> F:
            self.register(name, function, middleware=middleware, **settings)
            return function

        return decorate

    def register(
        self,
        name: str,
        handler: Any,
        *,
        middleware: Sequence[Any] = (),
        **settings: Unpack[PlainSettings],
    ) -> None:
        """Registers a function, or a class with handle(payload) and optionally config()."""
        self._registry.add_handler(plain_handler(name, handler, settings, middleware))

    def add_middleware(self, middleware: Any) -> None:
        """Wraps every job of this app, outside the job's own middleware."""
        self._registry.layers += check_layers(to_layers([middleware]))

    def on_startup(self, hook: F) -> F:
        """Runs the function, sync or async, in each worker process before its first job."""
        check_process_hook("start-up", hook)
        self._registry.startup_hooks.append(hook)
        return hook

    def on_shutdown(self, hook: F) -> F:
        """Runs the function, sync or async, in each worker process after its last job."""
        check_process_hook("shutdown", hook)
        self._registry.shutdown_hooks.append(hook)
        return hook

    def schedule(self, name: str, job: JobTemplate, **timing: Unpack[Timing]) -> None:
        """Declares a recurring job. Workers and `migrate --app` store it in the database."""
        self._registry.add_schedule(make_schedule(self._registry.find, name, job, timing))

    # Dispatching

    def dispatch(
        self,
        job: str | Dispatchable,
        payload: object = None,
        *,
        conn: object | None = None,
        **options: Unpack[DispatchOptions],
    ) -> int:
        """Inserts a job and returns its id. With `conn`, it commits or rolls back with that."""
        item = make_item(self._registry.find, job, payload, options)
        return self._dispatcher.send(OneJob([item]), conn)

    async def adispatch(
        self,
        job: str | Dispatchable,
        payload: object = None,
        *,
        conn: object | None = None,
        **options: Unpack[DispatchOptions],
    ) -> int:
        item = make_item(self._registry.find, job, payload, options)
        return await self._dispatcher.asend(OneJob([item]), conn)

    def batch(self, jobs: Iterable[JobLike], *, conn: object | None = None) -> list[int]:
        """Inserts all of the jobs or none, and returns their ids in order."""
        return self._dispatcher.send(ManyJobs(to_items(self._registry.find, jobs)), conn)

    async def abatch(self, jobs: Iterable[JobLike], *, conn: object | None = None) -> list[int]:
        return await self._dispatcher.asend(ManyJobs(to_items(self._registry.find, jobs)), conn)

    def dispatch_sync(self, job: str | Dispatchable, payload: object = None) -> Any:
        """Runs the handler here and now, without a row or middleware, and returns its result."""
        return InlineJob(self._registry, self._connector, job, payload).run()

    async def adispatch_sync(self, job: str | Dispatchable, payload: object = None) -> Any:
        return await InlineJob(self._registry, self._connector, job, payload).arun()

    def prepare(
        self, job: str | Dispatchable, payload: object = None, **options: Unpack[DispatchOptions]
    ) -> PendingJob:
        """A job to set options on, and then dispatch."""
        on_burial = options.pop("on_burial", None)  # its order key may be yet to come
        item = make_item(self._registry.find, job, payload, options)
        prepared = PendingJob(self._dispatcher, OneJob([item]))
        return prepared if on_burial is None else prepared.on_burial(on_burial)

    def chain(self, jobs: Iterable[JobLike]) -> PendingChain:
        """Jobs that will run one after another, once the chain is dispatched."""
        request = Chain(to_members(self._registry.find, jobs, "chain"))
        listed = self._connector.arguments.get("catch_classes")
        return PendingChain(self._dispatcher, request, listed)

    def create_batch(self, jobs: Iterable[JobLike], *, name: str | None = None) -> PendingBatch:
        """Jobs that will be tracked together, once the batch is dispatched."""
        name, find = to_optional_name("name", name), self._registry.find
        request = TrackedBatch(to_members(find, jobs, "batch"), name, callbacks={})
        return PendingBatch(self._dispatcher, request, find)

    def signal(
        self, id: int, name: str, value: object = None, *, conn: object | None = None
    ) -> bool:
        """Sends the job a value for its `receive`. With `conn`, it commits or rolls back with that.

        False if the job has completed, was cancelled or is unknown.
        """
        return self._signals.send(id, name, value, conn)

    async def asignal(
        self, id: int, name: str, value: object = None, *, conn: object | None = None
    ) -> bool:
        return await self._signals.asend(id, name, value, conn)

    @contextmanager
    def using(self, conn: object) -> Iterator[None]:
        """Makes the block's dispatches and signals, in this thread or task, on this connection."""
        with self._connector.using(conn):
            yield

    # Reading

    def get(self, id: int) -> JobRecord | None:
        """The job, or None if there is none or it was purged."""
        return self._connector.run(queries.get_job(id))

    async def aget(self, id: int) -> JobRecord | None:
        return await self._connector.arun(queries.get_job(id))

    def jobs(
        self,
        *,
        limit: int | None = None,
        before: int | None = None,
        **filters: Unpack[FilterArguments],
    ) -> list[JobRecord]:
        """The jobs that match every filter, newest first: all of them, or at most `limit`.

        For the next page, pass the last one's id as `before`.
        """
        return JobFinder(self._connector, make_filter(filters), limit, before).read()

    async def ajobs(
        self,
        *,
        limit: int | None = None,
        before: int | None = None,
        **filters: Unpack[FilterArguments],
    ) -> list[JobRecord]:
        return await JobFinder(self._connector, make_filter(filters), limit, before).aread()

    def wait(self, id: int, timeout: Duration | None = None) -> Any:
        """The job's result once it completes. Raises JobFailed if it is buried or cancelled."""
        return Waiter(self._connector, id, timeout).wait()

    async def await_(self, id: int, timeout: Duration | None = None) -> Any:
        return await Waiter(self._connector, id, timeout).await_()

    def get_batch(self, id: int) -> BatchRecord | None:
        """A tracked batch's progress."""
        return self._connector.run(queries.get_batch(id))

    async def aget_batch(self, id: int) -> BatchRecord | None:
        return await self._connector.arun(queries.get_batch(id))

    # `batch_id` takes current_job().batch_id as it is typed. None is refused at run time.

    @overload
    def batch_results(self, batch_id: int | None, annotation: type[R], /) -> list[R | None]: ...
    @overload
    def batch_results(self, batch_id: int | None, annotation: object = ...) -> list[Any]: ...
    def batch_results(self, batch_id: Any, annotation: object = Any) -> list[Any]:
        """Its members' results in dispatch order, with None for one that has not completed.

        They come as plain JSON, or as the annotation. Raises ResultLost for one that is not whole.
        """
        return ResultReader.of_batch(self._connector, batch_id, annotation).read()

    @overload
    async def abatch_results(
        self, batch_id: int | None, annotation: type[R], /
    ) -> list[R | None]: ...
    @overload
    async def abatch_results(self, batch_id: int | None, annotation: object = ...) -> list[Any]: ...
    async def abatch_results(self, batch_id: Any, annotation: object = Any) -> list[Any]:
        return await ResultReader.of_batch(self._connector, batch_id, annotation).aread()

    def stats(self, queue: str | None = None) -> dict[str, int]:
        """How many jobs have each status."""
        return self._connector.run(queries.stats(queue))

    async def astats(self, queue: str | None = None) -> dict[str, int]:
        return await self._connector.arun(queries.stats(queue))

    def buried(self, queue: str | None = None) -> list[JobRecord]:
        """The buried jobs, oldest first."""
        return self._connector.run(queries.buried_jobs(queue))

    async def aburied(self, queue: str | None = None) -> list[JobRecord]:
        return await self._connector.arun(queries.buried_jobs(queue))

    def schedules(self) -> list[ScheduleRecord]:
        """The schedules in the database."""
        return self._connector.run(queries.list_schedules())

    async def aschedules(self) -> list[ScheduleRecord]:
        return await self._connector.arun(queries.list_schedules())

    # Schedules that are not declared

    def add_schedule(self, name: str, job: JobTemplate, **timing: Unpack[Timing]) -> None:
        """Stores a schedule now, in place of any with this name."""
        schedule = make_schedule(self._registry.find, name, job, timing)
        self._connector.run(queries.add_schedule(schedule))

    async def aadd_schedule(self, name: str, job: JobTemplate, **timing: Unpack[Timing]) -> None:
        schedule = make_schedule(self._registry.find, name, job, timing)
        await self._connector.arun(queries.add_schedule(schedule))

    def remove_schedule(self, name: str) -> bool:
        """False if there is no such schedule. A worker whose app declares it stores it again."""
        return self._connector.run(queries.remove_schedule(name))

    async def aremove_schedule(self, name: str) -> bool:
        return await self._connector.arun(queries.remove_schedule(name))


# help() shows each async twin with the description of its sync method.
for _name, _method in inspect.getmembers(Queuety, inspect.iscoroutinefunction):
    _method.__doc__ = getattr(Queuety, "wait" if _name == "await_" else _name[1:]).__doc__
