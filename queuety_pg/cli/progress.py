"""Showing how a long command is getting on, and stopping it at Ctrl-C."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from queuety_pg.cli.output import command_line, say

INTERRUPTED = 130  # the exit status that shells give a command that Ctrl-C has ended
_SILENT_SECONDS = 1.0


@contextmanager
def progress_line() -> Iterator[Callable[[str], None]]:
    """Yields a function that rewrites one line on a terminal. The line is wiped at the end."""
    shown = ""

    def show(text: str) -> None:
        nonlocal shown
        if sys.stderr.isatty() and (text or shown):
            # The extra spaces cover the ^C that a terminal echoes.
            click.echo(f"\r{' ' * (len(shown) + 2)}\r{text}", nl=False, err=True)
            shown = text

    try:
        yield show
    finally:
        show("")


@contextmanager
def deferred_interrupt() -> Iterator[threading.Event]:
    """The first Ctrl-C only sets the event, and a second raises KeyboardInterrupt as usual.

    A call that is interrupted may have committed or not. One that ends tells us what it did.
    """
    was_pressed = threading.Event()
    # Only the main thread gets signals, and a shell's background job must go on ignoring this one.
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield was_pressed
        return

    def note(number: int, frame: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        was_pressed.set()
        # This may have interrupted a write to sys.stderr, whose buffer cannot be entered twice.
        os.write(2, b"\nStopping after this piece. Press Ctrl-C again to stop at once.\n")

    signal.signal(signal.SIGINT, note)
    try:
        yield was_pressed
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@contextmanager
def may_wait_for_lock(job_id: int) -> Iterator[None]:
    """Goes around a call that waits for its job in the database, and so cannot say that it does."""
    notice = f"Job {job_id} may be locked by an open transaction; waiting. Ctrl-C gives up."
    timer = threading.Timer(_SILENT_SECONDS, say, [notice], {"err": True})
    timer.start()
    try:
        yield
    except KeyboardInterrupt:
        say(err=True)
        say(f"Stopped. `{command_line('inspect', job_id)}` shows if it took effect.", err=True)
        sys.exit(INTERRUPTED)
    finally:
        timer.cancel()
