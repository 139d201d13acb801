"""What `breakpoint()` does in a worker process, without --debug."""

import os
import sys

from queuety_pg.values.errors import QueuetyError


def refuse_breakpoints() -> None:
    """pdb would find no input, and quit. A debugger that the user has chosen may need none."""
    if sys.breakpointhook is sys.__breakpointhook__ and not os.environ.get("PYTHONBREAKPOINT"):
        sys.breakpointhook = _refuse


def _refuse(*arguments: object, **options: object) -> None:
    raise QueuetyError("breakpoint() needs the terminal; start the worker with --debug")
