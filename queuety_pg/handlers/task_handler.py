"""A function as the handler of a task. What could never run is refused here, at its definition."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from queuety_pg.handlers.mistakes import check_foreign_settings
from queuety_pg.handlers.plain import PlainSettings
from queuety_pg.handlers.task_signature import TaskSignature
from queuety_pg.running.handler import Handler, check_layers, is_async, to_layers
from queuety_pg.running.retry_on import to_retry_on
from queuety_pg.values.checks import refuse, to_name
from queuety_pg.values.errors import InvalidInput
from queuety_pg.values.introspection import is_generator, signature_of
from queuety_pg.values.options import encode_settings


class TaskSettings(PlainSettings, total=False):
    name: str | None
    middleware: Sequence[Any]
    failed: Callable[..., Any] | None


def task_signature(function: Any, name: str | None) -> TaskSignature:
    if not callable(function) or isinstance(function, type):
        refuse("a task", "a function, with any settings as keywords: @app.task(name=...)", function)
    if getattr(function, "__name__", "") == "<lambda>":
        raise InvalidInput("a lambda has no name or annotations to make a task of; use def")
    name = to_name("a task's name", _default_name(function) if name is None else name)
    try:
        if is_generator(function):
            raise InvalidInput("it is a generator, so calling it would do nothing; return a list")
        signature = TaskSignature(name, function)
        signature.check()
    except InvalidInput as error:
        raise InvalidInput(f"task {name!r}: {error}") from None
    return signature


def _default_name(function: Any) -> str:
    if not hasattr(function, "__qualname__"):
        raise InvalidInput(f"{function!r} has no name of its own; give the task a name=")
    if function.__module__ in ("__main__", "__mp_main__"):
        raise InvalidInput(
            f"{function.__qualname__} is defined in __main__, and a worker would know it by another"
            " name; move it to a module, or give the task a name="
        )
    return f"{function.__module__}.{function.__qualname__}"


def task_handler(
    function: Callable[..., Any], signature: TaskSignature, settings: TaskSettings
) -> Handler:
    name, failed = signature.task_name, settings.get("failed")
    published = {k: v for k, v in settings.items() if k not in ("failed", "middleware", "retry_on")}
    check_foreign_settings(name, published)
    encoded = encode_settings(name, published)
    if failed is not None:
        encoded["failed"] = to_name("a task's name", f"failed:{name}")
    return Handler(
        name=name,
        function=signature.call,
        is_async=is_async(function),
        settings=encoded,
        decode=signature.decode,
        layers=check_layers(to_layers(settings.get("middleware", ()))),
        module=getattr(function, "__module__", None) or "",
        changes_in_result=signature.changes_in_result,
        decode_result=signature.decode_result,
        retry_on=to_retry_on(name, settings.get("retry_on")),
        failed=None if failed is None else _burial_hook(failed, signature),
    )


def _burial_hook(
    failed: Callable[..., Any], signature: TaskSignature
) -> Callable[[msgspec.Raw, BaseException], Any]:
    blank = signature.with_defaults(dict.fromkeys(signature.required))
    try:
        signature_of(failed).bind(None, **blank)
    except TypeError as error:
        raise InvalidInput(
            f"task {signature.task_name!r}: failed= is called with the exception, and then the"
            f" task's arguments by name, but: {error}; write `def hook(exception, **arguments)`"
        ) from None

    def call(payload: msgspec.Raw, exception: BaseException) -> Any:
        try:
            arguments = signature.decode(payload)
        except InvalidInput:  # which may be why the job was buried, and the hook must still run
            stored = msgspec.json.decode(payload)
            arguments = {k: stored[k] for k in blank if isinstance(stored, dict) and k in stored}
        return failed(exception, **blank | arguments)

    return call
