"""What can be a chain's `catch`, and the handler's name that stands for it."""

import inspect
import pkgutil
from collections.abc import Iterable
from typing import Any

from queuety_pg.dispatching.items import NamedTask
from queuety_pg.running.handler import qualified_name
from queuety_pg.values.checks import refuse, to_name
from queuety_pg.values.errors import InvalidInput
from queuety_pg.values.introspection import signature_of

_JOB_MODULE = "queuety_pg.handlers.job_class"  # its Job.handle is only a placeholder


def catch_name(target: str | type | NamedTask, listed: Iterable[type | str] | None) -> str:
    """`listed` is the app's `catch_classes`."""
    if isinstance(target, str):
        return to_name("catch", target)
    if isinstance(target, NamedTask):
        return target.name_as("hook_for")
    if catch_arity(target) is None:
        refuse(
            "catch", "a task, a handler's name, or a class with handle([job[, exception]])", target
        )
    if target.__module__ == "__main__":
        raise InvalidInput(f"{target.__qualname__} is in __main__; move it to a module")
    if listed is not None and target not in load_catch_classes(listed):
        raise InvalidInput(f"no worker would run {target.__qualname__}; add it to catch_classes")
    return to_name("catch", f"catch:{qualified_name(target)}")


def load_catch_classes(listed: Iterable[type | str]) -> list[type]:
    """A name lets an app list a class whose module imports that app."""
    classes: list[Any] = []
    for each in listed:
        try:
            classes.append(pkgutil.resolve_name(each) if isinstance(each, str) else each)
        except (ImportError, AttributeError, ValueError) as error:
            raise InvalidInput(f"catch_classes: {each!r} cannot be imported: {error}") from error
        if catch_arity(classes[-1]) is None:
            refuse("each of catch_classes", "a class with handle([job[, exception]])", each)
    return classes


def catch_arity(cls: Any) -> int | None:
    """How many of (job, exception) the class's `handle` takes, or None if it is no catch class."""
    handle = getattr(cls, "handle", None) if isinstance(cls, type) else None
    if not inspect.isroutine(handle) or getattr(handle, "__module__", "") == _JOB_MODULE:
        return None
    try:
        signature_of(cls).bind()
        parameters = list(signature_of(handle).parameters.values())
    except (TypeError, ValueError):
        return None
    if inspect.isfunction(inspect.getattr_static(cls, "handle")):
        parameters = parameters[1:]
    is_middleware = any(parameter.name == "next" for parameter in parameters)
    is_open_ended = any(parameter.kind >= parameter.VAR_POSITIONAL for parameter in parameters)
    return None if is_middleware or is_open_ended or len(parameters) > 2 else len(parameters)
