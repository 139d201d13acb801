"""The handlers that call `failed()` methods and `catch` classes once a job is buried."""

import inspect
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from queuety_pg.administration import last_failure
from queuety_pg.attempt import running_attempt
from queuety_pg.errors import InvalidInput, RemoteError
from queuety_pg.handlers import Handler, failed_hook_name, job_handler
from queuety_pg.job import Job, job_classes, qualified_name
from queuety_pg.options import refuse, to_name
from queuety_pg.payloads import encode_payload


def failed_hook(handler: Handler) -> Handler:
    def call_failed(burial: dict[str, Any]) -> Any:
        return handler.decode(encode_payload(burial["payload"])).failed(_exception_of(burial))

    return Handler(failed_hook_name(handler.name), call_failed)


def catch_name(target: str | type) -> str:
    """The handler that stands for a chain's `catch`."""
    if isinstance(target, str):
        return to_name("catch", target)
    if _catch_arity(target) is None:
        refuse("catch", "a handler's name, or a class with handle([job[, exception]])", target)
    if target.__module__ == "__main__":
        raise InvalidInput(f"{target.__qualname__} is in __main__; move it to a module")
    return to_name("catch", f"catch:{qualified_name(target)}")


def catch_hooks(modules: Iterable[str]) -> Iterator[Handler]:
    """A hook for each class that could be a `catch`, in the loaded modules of these packages.

    Such classes need no registration, and a worker imports no name that it reads from the
    database, so it has to find them beforehand.
    """
    packages = {name.partition(".")[0] for name in modules}
    packages -= {"queuety_pg", *sys.stdlib_module_names}
    classes = set(job_classes.values())
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in packages:
            classes.update(
                member
                for member in list(getattr(module, "__dict__", {}).values())
                if issubclass(type(member), type) and member.__module__ == name
            )
    for cls in classes:
        if (arity := _catch_arity(cls)) is not None and len(qualified_name(cls).encode()) < 250:
            yield _catch_hook(cls, arity)


def _catch_arity(cls: Any) -> int | None:
    """How many of (job, exception) the class's `handle` takes, or None if it is no catch class."""
    handle = getattr(cls, "handle", None) if isinstance(cls, type) else None
    if not inspect.isroutine(handle) or handle is Job.handle:
        return None
    try:
        inspect.signature(cls).bind()
        parameters = list(inspect.signature(handle).parameters.values())
    except (TypeError, ValueError):
        return None
    if inspect.isfunction(inspect.getattr_static(cls, "handle")):
        parameters = parameters[1:]
    is_middleware = any(parameter.name == "next" for parameter in parameters)
    is_open_ended = any(parameter.kind >= parameter.VAR_POSITIONAL for parameter in parameters)
    return None if is_middleware or is_open_ended or len(parameters) > 2 else len(parameters)


def _catch_hook(cls: type, arity: int) -> Handler:
    def call_catch(burial: dict[str, Any]) -> Any:
        return cls().handle(*[find(burial) for find in (_job_of, _exception_of)[:arity]])

    return Handler(f"catch:{qualified_name(cls)}", call_catch)


def _job_of(burial: dict[str, Any]) -> object:
    """The buried job as an instance of its class, or else as a record."""
    if cls := job_classes.get(burial["handler"]):
        try:
            return job_handler(cls).decode(encode_payload(burial["payload"]))
        except InvalidInput:
            pass  # which may be why it was buried
    return running_attempt.get().host.app.get(burial["job_id"])


def _exception_of(burial: dict[str, Any]) -> BaseException:
    attempt = running_attempt.get()
    if attempt.hook_error is not None:
        return attempt.hook_error  # type: ignore[no-any-return]
    if failure := attempt.host.app._pool.run(last_failure(burial["job_id"])):
        return RemoteError(failure["type"], failure["message"], failure["traceback"])
    type_name, _, message = burial["error"].partition(": ")  # the job has been purged since
    return RemoteError(type_name, message, "")
