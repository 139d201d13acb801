"""Which app a job class's methods use."""

import gc
import weakref
from typing import TYPE_CHECKING

from queuety_pg.attempt import running_attempt
from queuety_pg.errors import QueuetyError

if TYPE_CHECKING:
    from queuety_pg.app import Queuety

_is_open: "weakref.WeakKeyDictionary[Queuety, bool]" = weakref.WeakKeyDictionary()
_chosen: "Queuety | None" = None


def note(app: "Queuety", *, is_open: bool) -> None:
    _is_open[app] = is_open


def choose(app: "Queuety") -> None:
    global _chosen
    _chosen = app


def default_app() -> "Queuety":
    if _chosen is not None and _is_open[_chosen]:
        return _chosen
    if attempt := running_attempt.get(None):
        return attempt.host.app  # type: ignore[no-any-return]
    if len(_candidates()) > 1:
        gc.collect()  # an app that nobody refers to is no rival
    apps = _candidates()
    if len(apps) == 1:
        return apps[0]
    if _chosen in apps:
        return _chosen
    remedy = "call app.set_default() on one" if apps else "import the module that creates it first"
    raise QueuetyError(f"job classes need one Queuety app, and there are {len(apps)}; {remedy}")


def _candidates() -> "list[Queuety]":
    return [app for app, is_open in _is_open.items() if is_open] or list(_is_open)
