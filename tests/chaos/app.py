"""What the workers load. Only they import it, so the tests' own process gets no job class."""

from dataclasses import dataclass

import tests.chaos.features  # noqa: F401
from queuety_pg import Bury, Job, Queuety
from tests.chaos.handlers import HANDLERS, PLENTY, Attempt

app = Queuety(retry_backoff=[0.1])
for name, (function, settings) in HANDLERS.items():
    app.register(name, function, **settings)


@dataclass
class WithHook(Job):
    handler_name = "with_hook"
    tries = PLENTY

    def handle(self):
        with Attempt():
            raise Bury("as planned")

    def failed(self, exception):
        with Attempt() as attempt:
            attempt.returning(None)
