"""What can be a chain's `catch`, and the handler's name that stands for it."""

import inspect
from typing import Any

from queuety_pg.running.handler import qualified_name
from queuety_pg.values.checks import refuse, to_name
from queuety_pg.values.errors import InvalidInput

_JOB_MODULE = "queuety_pg.handlers.job_class"  # its Job.handle is only a placeholder


def catch_name(target: str | type) -> str:
    if isinstance(target, str):
        return to_name("catch", target)
    if catch_arity(target) is None:
        refuse("catch", "a handler's name, or a class with handle([job[, exception]])", target)
    if target.__module__ == "__main__":
        raise InvalidInput(f"{target.__qualname__} is in __main__; move it to a module")
    return to_name("catch", f"catch:{qualified_name(target)}")


def catch_arity(cls: Any) -> int | None:
    """How many of (job, exception) the class's `handle` takes, or None if it is no catch class."""
    handle = getattr(cls, "handle", None) if isinstance(cls, type) else None
    if not inspect.isroutine(handle) or getattr(handle, "__module__", "") == _JOB_MODULE:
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
