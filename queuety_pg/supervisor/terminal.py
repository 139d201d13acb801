"""The terminal, which a process that ends at a debugger's prompt leaves without echo."""

import termios
from contextlib import suppress

_STDIN = 0


class TerminalModes:
    def __init__(self) -> None:
        self._saved = None
        with suppress(termios.error):  # it is no terminal
            self._saved = termios.tcgetattr(_STDIN)

    def restore(self) -> None:
        with suppress(termios.error):
            # Setting them from the background would suspend us, so only if they have changed.
            if self._saved and termios.tcgetattr(_STDIN) != self._saved:
                termios.tcsetattr(_STDIN, termios.TCSAFLUSH, self._saved)
