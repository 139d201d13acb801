"""The program that `work --reload` starts for each version of the project's code."""

import os
import signal
import sys
import threading

import msgspec

from queuety_pg.cli.base import main
from queuety_pg.supervisor.parent_death import die_with_parent
from queuety_pg.supervisor.signals import STOP_NOW

_TIME_TO_EXIT = 2.0


def run(parent_pipe: int) -> None:
    with open(parent_pipe, "rb", closefd=False) as pipe:
        arguments, sys.path[:] = msgspec.json.decode(pipe.readline())
    die_with_parent(parent_pipe, STOP_NOW)  # which leaves it time to hand back its jobs
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # nothing is claimed yet, so just end
    try:
        main(arguments, prog_name="queuety-pg")
    finally:  # Python would wait for ever for a thread that the app has started
        timer = threading.Timer(_TIME_TO_EXIT, os._exit, [1])
        timer.daemon = True
        timer.start()


if __name__ == "__main__":
    run(int(sys.argv[1]))
