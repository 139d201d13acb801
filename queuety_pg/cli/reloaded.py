"""The program that `work --reload` starts for each version of the project's code."""

import os
import signal
import sys
import threading
import traceback

import msgspec

from queuety_pg.cli.base import main
from queuety_pg.supervisor.parent_death import die_with_parent
from queuety_pg.supervisor.signals import STOP_NOW

_TIME_TO_EXIT = 2.0
_IMPORTERS = ("__main__", "click", "django", "importlib", "queuety_pg")


def run(parent_pipe: int) -> None:
    with open(parent_pipe, "rb", closefd=False) as pipe:
        arguments, sys.path[:] = msgspec.json.decode(pipe.readline())
    die_with_parent(parent_pipe, STOP_NOW)  # which leaves it time to hand back its jobs
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # nothing is claimed yet, so just end
    try:
        main(arguments, prog_name="queuety-pg")
    except Exception as error:
        _print_from_the_projects_code(error)
        sys.exit(1)
    finally:  # Python would wait for ever for a thread that the app has started
        timer = threading.Timer(_TIME_TO_EXIT, os._exit, [1])
        timer.daemon = True
        timer.start()


def _print_from_the_projects_code(error: Exception) -> None:
    """Leaves out the frames that lead up to it. A syntax error names its place without any."""
    step = error.__traceback__
    while step and step.tb_frame.f_globals.get("__name__", "").partition(".")[0] in _IMPORTERS:
        step = step.tb_next
    is_projects = step or isinstance(error, SyntaxError)
    traceback.print_exception(error.with_traceback(step) if is_projects else error)


if __name__ == "__main__":
    run(int(sys.argv[1]))
