"""The pytest fixtures. pytest finds this module by an entry point."""

from collections.abc import Callable, Iterator

import pytest

from queuety_pg.testing import Fake, drain, fake
from queuety_pg.values.records import JobRecord


@pytest.fixture
def queuety_fake() -> Iterator[Fake]:
    """Records the test's dispatches instead of making them."""
    with fake() as recorder:
        yield recorder


@pytest.fixture
def queuety_drain() -> Callable[..., list[JobRecord]]:
    """Call it to run the waiting jobs inline, on the app's real database."""
    return drain
