"""Which app a job class's methods use."""

import gc
import weakref
from collections.abc import Iterable
from typing import Any, Protocol

from queuety_pg.dispatching.builders import PendingChain, PendingJob
from queuety_pg.dispatching.items import JobLike
from queuety_pg.running.attempt import running_attempt
from queuety_pg.values.errors import QueuetyError


class App(Protocol):
    """As much of `Queuety` as job classes use."""

    internals: Any

    def prepare(self, job: Any) -> PendingJob: ...
    def chain(self, jobs: Iterable[JobLike]) -> PendingChain: ...
    def dispatch(self, job: Any) -> int: ...
    async def adispatch(self, job: Any) -> int: ...
    def dispatch_sync(self, job: Any) -> Any: ...
    async def adispatch_sync(self, job: Any) -> Any: ...


_is_open: weakref.WeakKeyDictionary[App, bool] = weakref.WeakKeyDictionary()
_chosen: App | None = None


def track(app: App, *, is_open: bool) -> None:
    _is_open[app] = is_open


def choose(app: App) -> None:
    global _chosen
    _chosen, _is_open[app] = app, True


def default_app() -> App:
    if _chosen is not None and _is_open[_chosen]:
        return _chosen
    if attempt := running_attempt.get(None):
        for app in list(_is_open):
            if app.internals.connector is attempt.host.connector:
                return app
    if len(_candidates()) > 1:
        gc.collect()  # an app that nothing refers to any more must not make the choice ambiguous
    apps = _candidates()
    if len(apps) == 1:
        return apps[0]
    if _chosen is not None and _chosen in apps:
        return _chosen
    remedy = "call app.set_default() on one" if apps else "import the module that creates it first"
    raise QueuetyError(f"job classes need one Queuety app, and there are {len(apps)}; {remedy}")


def _candidates() -> list[App]:
    return [app for app, is_open in _is_open.items() if is_open] or list(_is_open)
