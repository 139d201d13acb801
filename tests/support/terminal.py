"""The real command on a pseudo-terminal, as a shell would run it in the foreground."""

import fcntl
import os
import signal
import subprocess
import termios
from contextlib import suppress

from tests.support.processes import COMMAND, ROOT
from tests.support.waiting import PATIENCE, until

CTRL_C, CTRL_D = "\x03", "\x04"


class Terminal:
    def __init__(self, *arguments, cwd=ROOT, **environment):
        self._keyboard, self._device = os.openpty()
        os.set_blocking(self._keyboard, False)
        self._original_modes = termios.tcgetattr(self._device)
        self._shown, self._seen = b"", 0
        self.process = subprocess.Popen(
            [*COMMAND, *map(str, arguments)],
            cwd=cwd,
            env=os.environ | {"TERM": "dumb"} | environment,
            stdin=self._device,
            stdout=self._device,
            stderr=self._device,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        print(self.screen)  # shown if the test failed
        os.close(self._keyboard)
        os.close(self._device)

    @property
    def screen(self):
        with suppress(BlockingIOError):
            while more := os.read(self._keyboard, 65536):
                self._shown += more
        return self._shown.decode(errors="replace")

    @property
    def has_original_modes(self):
        return termios.tcgetattr(self._device) == self._original_modes

    def expect(self, text):
        """Waits for the text to appear after the one that was expected last."""
        until(lambda: text in self.screen[self._seen :])
        self._seen = self.screen.index(text, self._seen) + len(text)

    def type(self, keys):
        os.write(self._keyboard, keys.encode())

    def answer(self, command):
        self.expect("(Pdb) ")
        self.type(f"{command}\n")

    def wait(self):
        until(lambda: self.screen is not None and self.process.poll() is not None, PATIENCE)
        return self.process.returncode
