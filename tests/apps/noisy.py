"""An app that sets up logging with dictConfig's defaults, and logs more than a pipe holds."""

import logging
import os
import sys

from queuety_pg import Queuety
from tests.apps.logging_setups import SETUPS
from tests.support.journal import note

SETUPS["dictConfig"]()
if "NOISY_BREAKS" in os.environ and sys.argv[0].endswith("child_main.py"):
    raise RuntimeError("only the supervisor can import this")
app = Queuety()


@app.handler("flood")
def flood(payload):
    note("flooding")
    logging.getLogger("noisy").warning("x" * 2_000_000)


@app.handler("fail", max_attempts=1)
def fail(payload):
    raise ValueError("declined\nAPP forged \x1b[2J")
