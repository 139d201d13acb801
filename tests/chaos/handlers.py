"""Declaring handlers. Each writes to the journal, which no fault of the database can touch."""

import functools
import hashlib
import inspect
import json
import os
import time

import msgspec

from queuety_pg import current_job
from tests.support.journal import VARIABLE

PLENTY = 100  # of attempts, so that only a job that asks for it is buried
HANDLERS = {}  # name: (function, settings)


def digest(value):
    """Equal to md5(value::text) in SQL, for a value that has no object and no exponent in it."""
    if value is None:
        return None
    return hashlib.md5(json.dumps(value, ensure_ascii=False).encode()).hexdigest()


@functools.cache
def journal_descriptor():
    """It stays open, since opening it for each line would cost more than a plain job does."""
    return os.open(os.environ[VARIABLE], os.O_WRONLY | os.O_APPEND)


class Attempt:
    """As a context manager, it notes the attempt's end however that comes."""

    def __init__(self):
        job = current_job()
        self.job, self.number, self.started = job.id, job.attempt, time.time()
        self.identity = {"event": "sign_of_life", "pid": os.getpid(), "job": self.job}
        self.identity |= {"number": self.number, "started": self.started}
        self._is_done, self._result = False, None

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.note(is_done=self._is_done, result=self._result)

    def returning(self, value):
        self._is_done, self._result = True, digest(value)
        return value

    def note(self, **facts):
        """Says that the attempt's code is running at this moment."""
        entry = self.identity | {"time": time.time(), **facts}
        os.write(journal_descriptor(), msgspec.json.encode(entry) + b"\n")


def handler(name=None, **settings):
    """Registers a function of (payload, attempt), under its own name unless it is given one."""

    def register(function):
        def run(payload):
            with Attempt() as attempt:
                return attempt.returning(function(payload, attempt))

        async def arun(payload):
            with Attempt() as attempt:
                return attempt.returning(await function(payload, attempt))

        wrapper = arun if inspect.iscoroutinefunction(function) else run
        HANDLERS[name or function.__name__] = wrapper, {"max_attempts": PLENTY, **settings}
        return function

    return register
