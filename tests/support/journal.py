"""Handlers' own record of what they did, kept apart from the database under test."""

import json
import os
import time
from pathlib import Path
from types import SimpleNamespace

from tests.support.waiting import until

VARIABLE = "QUEUETY_TEST_JOURNAL"


def note(event, **facts):
    """Called in a handler. One append, so that processes' lines never mix."""
    entry = {"event": event, "at": time.monotonic(), "pid": os.getpid(), **facts}
    with Path(os.environ[VARIABLE]).open("ab", buffering=0) as file:
        file.write(json.dumps(entry).encode() + b"\n")


def pass_gate(name):
    """Called in a handler. Blocks until the test opens the gate."""
    gate = Path(os.environ[VARIABLE]).with_name(f"gate-{name}")
    while not gate.exists():
        time.sleep(0.01)


class Journal:
    def __init__(self, folder):
        self.path = folder / "journal"
        self.path.touch()

    def entries(self, event, **facts):
        lines = self.path.read_text().split("\n")[:-1]
        wanted = {"event": event, **facts}.items()
        return [SimpleNamespace(**e) for e in map(json.loads, lines) if wanted <= e.items()]

    def wait_for(self, event, count=1, **facts):
        until(lambda: len(self.entries(event, **facts)) >= count)
        return self.entries(event, **facts)

    def open_gate(self, name):
        self.path.with_name(f"gate-{name}").touch()
