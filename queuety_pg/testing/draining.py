"""`drain()` and `adrain()`: their options, and the thread and event loop that jobs get."""

import asyncio
import sys
from collections.abc import Sequence
from contextlib import closing, nullcontext, suppress
from typing import TypedDict, Unpack, cast

from queuety_pg.app import Queuety
from queuety_pg.running.bridge import Bridge
from queuety_pg.testing.inline_worker import InlineWorker
from queuety_pg.testing.time_limits import wakeable_main_thread
from queuety_pg.values.checks import Duration
from queuety_pg.values.errors import QueuetyError
from queuety_pg.values.records import JobRecord


class DrainOptions(TypedDict, total=False):
    queues: str | Sequence[str]
    advance: Duration | None  # lets so much time pass, and runs what falls due in it
    delayed: bool  # skips delays and backoffs, the soonest first
    timeouts: bool  # enforces them
    raise_errors: bool  # stops at a handler's first exception, and raises it
    max_jobs: int  # more executions than this are taken for an endless loop


def drain(app: Queuety | None = None, **options: Unpack[DrainOptions]) -> list[JobRecord]:
    """Runs jobs one by one on this thread until none is due. Returns them as they then stand."""
    with suppress(RuntimeError):
        asyncio.get_running_loop()
        raise QueuetyError("drain() would block the running event loop; use `await adrain()`")
    django_bridge = _django_bridge()
    with closing(django_bridge or Bridge()) as bridge:
        worker = InlineWorker(app, bridge, is_async=False, **options)
        worker.borrow_transaction()
        if django_bridge:
            return cast(list[JobRecord], bridge.wait_for(bridge.on_thread(worker.drain)))
        return worker.drain()


async def adrain(app: Queuety | None = None, **options: Unpack[DrainOptions]) -> list[JobRecord]:
    """As `drain`, with async handlers on the running event loop."""
    bridge = _django_bridge()
    worker = InlineWorker(app, bridge or Bridge(asyncio.get_running_loop()), True, **options)
    await worker.aborrow_transaction()
    on_thread = bridge.on_thread if bridge else asyncio.to_thread
    with wakeable_main_thread() if options.get("timeouts") else nullcontext():
        return cast(list[JobRecord], await on_thread(worker.drain))


def _django_bridge() -> Bridge | None:
    if "queuety_pg.contrib.django" not in sys.modules:
        return None
    from queuety_pg.testing.django_bridge import DjangoBridge  # it needs Django's asgiref

    return DjangoBridge()
