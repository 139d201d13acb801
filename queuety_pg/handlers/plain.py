"""Handlers that are registered under a name, and take the payload as it is."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from queuety_pg.handlers.job_class import Job
from queuety_pg.handlers.mistakes import check_foreign_settings, check_handler
from queuety_pg.running.handler import Handler, check_layers, is_async, to_layers
from queuety_pg.running.retry_on import RetryOn, to_retry_on
from queuety_pg.values.checks import refuse, to_name
from queuety_pg.values.errors import InvalidInput
from queuety_pg.values.introspection import is_generator
from queuety_pg.values.options import HandlerSettings, encode_settings


class PlainSettings(HandlerSettings, total=False):
    retry_on: RetryOn | None


def plain_handler(
    name: str, target: Any, settings: Mapping[str, Any], middleware: Sequence[Any]
) -> Handler:
    """From a function, or a class or instance with handle(payload) and perhaps config()."""
    method: Any = getattr(target, "handle", target)
    if not callable(method) or (isinstance(target, type) and method is target):
        refuse(f"handler {name!r}", "a function, or a class with handle(payload)", target)
    if is_generator(method):
        raise InvalidInput(f"handler {name!r} is a generator, so calling it would do nothing")
    if isinstance(target, type) and issubclass(target, Job):
        raise InvalidInput(
            f"{target.__qualname__} is a job class and needs no registration; to name it, set"
            f" handler_name = {name!r}"
        )
    check_handler(name, target)

    configured: Mapping[str, Any] = {}
    if method is not target and hasattr(target, "config"):
        needs_instance = isinstance(target, type) and inspect.isfunction(
            inspect.getattr_static(target, "config")
        )
        configured = (target() if needs_instance else target).config()
    published = {**configured, **settings}
    retry_on = published.pop("retry_on", None)
    check_foreign_settings(name, published)
    return Handler(
        name=to_name("a handler's name", name),
        function=(lambda payload: target().handle(payload)) if isinstance(target, type) else method,
        is_async=is_async(method),
        settings=encode_settings(name, published),
        retry_on=to_retry_on(name, retry_on),
        layers=check_layers(to_layers(middleware)),
        module=getattr(target, "__module__", None) or "",  # a built-in method has None
    )
