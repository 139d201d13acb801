"""The handlers that call `failed` hooks and `catch` classes once a job is buried."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

from queuety_pg.database import queries
from queuety_pg.dispatching.catch import catch_arity
from queuety_pg.handlers.job_class import job_classes, job_handler
from queuety_pg.running.attempt import running_attempt
from queuety_pg.running.handler import Handler, qualified_name
from queuety_pg.values.errors import InvalidInput, RemoteError
from queuety_pg.values.outcomes import Bury
from queuety_pg.values.payloads import encode_payload


def failed_hook(handler: Handler) -> Handler:
    def call_failed(burial: dict[str, Any]) -> Any:
        _require_burial()
        if burial["handler"] != handler.name:  # any job can name this hook as its `catch`
            raise Bury(f"this hook is only for jobs of {handler.name}")
        assert handler.failed is not None
        return handler.failed(encode_payload(burial["payload"]), _exception_of(burial))

    return Handler(handler.settings["failed"], call_failed)


def catch_hooks(classes: Iterable[type]) -> Iterator[Handler]:
    """A hook for each of the classes that could be a `catch`."""
    for cls in classes:
        if (arity := catch_arity(cls)) is not None and len(qualified_name(cls).encode()) < 250:
            yield _catch_hook(cls, arity)


def classes_around(modules: Iterable[str]) -> set[type]:
    """The job classes, and every class in the loaded modules of these modules' packages.

    A `catch` class needs no registration, and a worker imports no name that it reads from the
    database, so it has to find them beforehand.
    """
    packages = {name.partition(".")[0] for name in modules}
    packages -= {"queuety_pg", *sys.stdlib_module_names}
    classes: set[type] = set(job_classes.values())
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in packages:
            classes.update(
                member
                for member in list(getattr(module, "__dict__", {}).values())
                if issubclass(type(member), type) and member.__module__ == name
            )
    return classes


def _catch_hook(cls: type, arity: int) -> Handler:
    def call_catch(burial: dict[str, Any]) -> Any:
        _require_burial()
        return cls().handle(*[find(burial) for find in (_job_of, _exception_of)[:arity]])

    return Handler(f"catch:{qualified_name(cls)}", call_catch)


def _require_burial() -> None:
    """The database gives a real hook the option `hook_for`, which no dispatch can set."""
    if running_attempt.get().option("hook_for") is None:
        raise Bury("only a burial starts this hook, and this job was dispatched")


def _job_of(burial: dict[str, Any]) -> object:
    """The buried job as an instance of its class, or else as a record."""
    if cls := job_classes.get(burial["handler"]):
        try:
            return job_handler(cls).decode(encode_payload(burial["payload"]))
        except InvalidInput:
            pass  # its payload no longer fits its class, which may be why it was buried
    return running_attempt.get().host.connector.run(queries.get_job(burial["job_id"]))


def _exception_of(burial: dict[str, Any]) -> BaseException:
    attempt = running_attempt.get()
    if attempt.hook_error is not None:
        return attempt.hook_error
    if failure := attempt.host.connector.run(queries.last_failure(burial["job_id"])):
        return RemoteError(failure["type"], failure["message"], failure["traceback"])
    type_name, _, message = burial["error"].partition(": ")  # the job has been purged since
    return RemoteError(type_name, message, "")
