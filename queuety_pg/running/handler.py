"""The one shape that every kind of handler is given before it runs."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from queuety_pg.running.retry_on import ExceptionTypes
from queuety_pg.values.checks import refuse
from queuety_pg.values.introspection import cannot_take
from queuety_pg.values.warning import warn

Layer = Callable[[Any, Any], Any]  # middleware, as a function of (job, next)


@dataclass(frozen=True, slots=True)
class Handler:
    name: str
    function: Callable[[Any], Any]  # takes what `decode` returns
    is_async: bool = False
    settings: Mapping[str, Any] = field(default_factory=dict)
    decode: Callable[[msgspec.Raw], Any] = msgspec.json.Decoder().decode
    layers: tuple[Layer, ...] = ()
    is_job_class: bool = False  # its middleware is given the instance, not current_job()
    own_middleware: Callable[[Any], Sequence[Any]] | None = None  # a job class's middleware()
    module: str = ""
    changes_in_result: Callable[[Any, msgspec.Raw], list[str]] | None = None  # for typed readers
    decode_result: Callable[[msgspec.Raw], Any] = msgspec.json.Decoder().decode  # for a parent
    retry_on: ExceptionTypes | None = None  # None retries every exception
    failed: Callable[[msgspec.Raw, BaseException], Any] | None = None  # takes the buried payload

    def fits_on_loop(self) -> bool:
        """Whether all of it is known to be async, so that it needs no thread."""
        return self.is_async and not self.own_middleware and all(map(is_async, self.layers))


def is_async(function: Any) -> bool:
    is_coroutine = inspect.iscoroutinefunction
    return is_coroutine(function) or is_coroutine(type(function).__call__)


def to_layers(middleware: Sequence[Any]) -> tuple[Layer, ...]:
    items = tuple(middleware)  # it may be a generator, which can be read only once
    for item in items:
        if isinstance(item, type) or not callable(getattr(item, "handle", item)):
            refuse("middleware", "an instance with handle(job, next), or such a function", item)
    return tuple(getattr(item, "handle", item) for item in items)


def check_layers(layers: tuple[Layer, ...]) -> tuple[Layer, ...]:
    """For middleware that is given once. A job class's own is made anew for every job."""
    for layer in layers:
        if cannot_take(2, layer):
            warn(f"the middleware {layer!r} will fail; give it the parameters (job, next)")
    return layers


def qualified_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"
