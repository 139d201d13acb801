"""Definitions that will not do what their author meant."""

import difflib
import inspect
from collections.abc import Iterable
from typing import Any

from queuety_pg.handlers.class_settings import ATTRIBUTE_SETTINGS
from queuety_pg.running.handler import qualified_name
from queuety_pg.values.errors import InvalidInput
from queuety_pg.values.introspection import (
    annotations_of,
    cannot_take,
    is_generator,
    method_cannot_take,
)
from queuety_pg.values.warning import warn

_RETRIES = ("max_retries", "retries", "retry_limit", "max_tries", "attempts")
# Other queues' names for our settings, and options that only a dispatch can give.
_REMEDIES = {
    **dict.fromkeys(_RETRIES, "set max_attempts, which counts the first attempt too"),
    **dict.fromkeys(("time_limit", "soft_time_limit", "job_timeout"), "set timeout"),
    **dict.fromkeys(("retry_backoff", "retry_delay", "default_retry_delay"), "set backoff"),
    "retry_jitter": "set jitter",
    "queue_name": "set queue",
    "rate_window": "set rate_limit = (max, seconds)",
    "countdown": "give delay when you dispatch the job",
    **{
        name: f"give {name} when you dispatch the job" for name in ("delay", "unique", "unique_key")
    },
}
# These are refused as keywords. As a job class's attributes they are the user's own.
_KEYWORD_REMEDIES = {
    **_REMEDIES,
    **dict.fromkeys(("autoretry_for", "retry_when", "throws"), "set retry_on"),
    **dict.fromkeys(("expires", "ttl", "max_age"), "set expires_in"),
    **dict.fromkeys(("min_backoff", "max_backoff", "retry_backoff_max"), "set backoff"),
    "bind": "call current_job() in the function",
    "acks_late": "leave it out, as a job always stays in the queue until it has ended",
    "ignore_result": "return None",
    "actor_name": "set name",
    "on_failure": "set failed",
}
_JOB_METHODS = {"handle": (), "failed": ("exception",), "middleware": ()}


def check_job_class(cls: type, base: type) -> None:
    """Looks at what the class and its mixins add. Job classes above it have had their turn."""
    above = {
        each for parent in cls.__bases__ if issubclass(parent, base) for each in parent.__mro__
    }
    added = [each for each in cls.__mro__ if each not in above]
    annotated = [pair for each in cls.__mro__ for pair in annotations_of(each).items()]
    fields = {name for name, annotation in annotated if "ClassVar" not in str(annotation)}
    for name in dict.fromkeys(name for each in added for name in vars(each)):
        if name in _JOB_METHODS:
            _check_job_method(cls, name)
        elif name not in fields and _is_plain(cls, name) and (remedy := _remedy_for(name)):
            warn(
                f"{qualified_name(cls)}.{name} is not a setting, and has no effect; {remedy}."
                f" If it is for your own use, call it _{name}"
            )


def _is_plain(cls: type, name: str) -> bool:
    value = inspect.getattr_static(cls, name)
    return not (name.startswith("_") or callable(value) or hasattr(value, "__get__"))


def _remedy_for(name: str) -> str | None:
    if name in ATTRIBUTE_SETTINGS or name in _REMEDIES:
        return _REMEDIES.get(name)
    close = difflib.get_close_matches(name, ATTRIBUTE_SETTINGS, n=1, cutoff=0.88)
    return f"set {close[0]}" if close else None


def _check_job_method(cls: type, name: str) -> None:
    arguments = _JOB_METHODS[name]
    if method_cannot_take(len(arguments), cls, name):
        wanted = ", ".join(["self", *arguments])
        warn(f"calling {qualified_name(cls)}.{name} will fail; write `def {name}({wanted})`")
    elif name != "middleware" and is_generator(getattr(cls, name)):
        warn(
            f"{qualified_name(cls)}.{name} is a generator, so it will do nothing; remove the yield"
        )


def check_foreign_settings(handler: str, names: Iterable[str]) -> None:
    """Refuses another queue's name for a setting, and says what to write here."""
    for name in names:
        if remedy := _KEYWORD_REMEDIES.get(name):
            raise InvalidInput(f"handler {handler!r}: unknown setting {name!r}; {remedy}")


def check_handler(name: str, target: Any) -> None:
    """`target` is a function, or a class or an instance with `handle`."""
    if isinstance(target, type):
        if cannot_take(0, target):
            warn(f"handler {name!r} will fail, as its class needs arguments; register an instance")
        is_misfit = method_cannot_take(1, target, "handle")
        for attribute in {*_RETRIES, "max_attempts", "tries"} & vars(target).keys():
            if _is_plain(target, attribute) and not hasattr(target, "config"):
                warn(
                    f"handler {name!r}: the attribute {attribute} has no effect; register the"
                    " handler with max_attempts=, which counts the first attempt too"
                )
    else:
        is_misfit = cannot_take(1, getattr(target, "handle", target))
    if is_misfit:
        warn(
            f"handler {name!r} will fail, as it is called with one argument, the payload; give it"
            " one parameter, such as `payload`, and read its values from that"
        )


def check_process_hook(kind: str, hook: Any) -> None:
    if cannot_take(0, hook):
        warn(f"the {kind} hook {hook!r} will fail; make it a function that needs no arguments")
    elif is_generator(hook):
        warn(
            f"the {kind} hook {hook!r} is a generator, so it will do nothing; split it into an"
            " on_startup and an on_shutdown function"
        )
