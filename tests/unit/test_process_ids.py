"""The look that spares a failed attempt the search for programs never overlooks one."""

import subprocess
import time
from pathlib import Path

import pytest

from queuety_pg.worker.process_ids import ProcessIds
from tests.support.waiting import until

pytestmark = pytest.mark.skipif(
    not Path("/proc/sys/kernel/ns_last_pid").exists(), reason="this kernel does not publish it"
)


def test_a_new_program_is_noticed_and_a_quiet_moment_too():
    ids = ProcessIds()
    assert ids.may_have_started_since(time.monotonic())  # it has nothing to compare with yet
    until(lambda: not ids.may_have_started_since(time.monotonic()))
    before = time.monotonic()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE):
        assert ids.may_have_started_since(before)
        until(lambda: not ids.may_have_started_since(time.monotonic()))
        assert ids.may_have_started_since(before)
