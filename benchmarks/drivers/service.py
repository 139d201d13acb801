"""The load of the `service` scenario. graphile_service.cjs is the same for Node.js."""

import asyncio
import itertools
import random
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import NamedTuple

from benchmarks.drivers.protocol import add_to_tally, record_latency, tally

# The nth tenant has 1/n as many jobs as the first, which has 13% of them all.
TENANTS = range(1, 1_001)
CUMULATIVE_SIZES = list(itertools.accumulate(1 / tenant for tenant in TENANTS))
KEYS_PER_TENANT = 100
FAILING_SHARE = 0.05
RETRY_SECONDS = 0.1
MAX_ATTEMPTS = 25
IDLE_SECONDS = 86_400
CONNECTIONS = 4  # for each producer process

# Producers that go flat out pause while more jobs than this are unfinished.
BACKLOG_SECONDS, BACKLOG_FLOOR = 0.5, 100
PAUSE = 0.005


class Owner(NamedTuple):
    tenant: str
    order_key: str


def idle_owner(number: int) -> Owner:
    return Owner(f"idle-{number}", f"idle-{number}:0")


def random_owner() -> Owner:
    [tenant] = random.choices(TENANTS, cum_weights=CUMULATIVE_SIZES)
    return Owner(f"tenant-{tenant}", f"tenant-{tenant}:{random.randrange(KEYS_PER_TENANT)}")


def attempt_succeeds(sent: float, is_first: bool) -> bool:
    if is_first:
        record_latency(sent)
        add_to_tally("STARTED")
    if random.random() < FAILING_SHARE:
        return False
    add_to_tally("SUCCEEDED")
    return True


def actions(rate: float) -> Iterator[Owner | float]:
    """What one connection does: dispatch a job for an owner, or sleep for some seconds.

    `rate` is the whole process's, in jobs a second. At 0 it goes as fast as the workers keep up.
    """
    began = due = time.monotonic()
    while True:
        if rate:
            due += random.expovariate(rate / CONNECTIONS)
            if (early := due - time.monotonic()) > 0:
                yield early
        else:
            while _is_too_far_ahead(time.monotonic() - began):
                yield PAUSE
        yield random_owner()
        add_to_tally("DISPATCHED")


def _is_too_far_ahead(seconds: float) -> bool:
    succeeded = tally("SUCCEEDED")
    allowed = BACKLOG_FLOOR + BACKLOG_SECONDS * succeeded / max(seconds, BACKLOG_SECONDS)
    return tally("DISPATCHED") - succeeded > allowed


def produce(rate: float, dispatch: Callable[[Owner], object]) -> None:
    for action in actions(rate):
        if isinstance(action, Owner):
            dispatch(action)
        else:
            time.sleep(action)


async def aproduce(rate: float, dispatch: Callable[[Owner], Awaitable[object]]) -> None:
    for action in actions(rate):
        await (dispatch(action) if isinstance(action, Owner) else asyncio.sleep(action))
