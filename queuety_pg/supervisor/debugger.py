"""pdb, as a worker process has it under --debug."""

import os
import pdb
import sys
import time

from queuety_pg.logs import flush_logs, logger
from queuety_pg.running.attempt import running_attempt
from queuety_pg.supervisor.signals import STOP_NOW


class _Debugger(pdb.Pdb):
    """Quitting stops the worker. pdb's own way is an exception, which could bury the job."""

    def preloop(self) -> None:
        flush_logs()  # or a line that is on its way would land on the prompt
        super().preloop()

    def do_quit(self, arg: str) -> bool:
        """q(uit)

        Stop the worker, and hand the job back.
        """
        os.kill(os.getppid(), STOP_NOW)
        attempt = running_attempt.get(None)
        while attempt and attempt.caller:
            attempt = attempt.caller
        # Once it has been told to stop, it is handed back however its handler ends.
        while attempt and attempt.slot and not attempt.is_final and attempt.stop_reason is None:
            time.sleep(0.01)
        self.set_quit()
        return True

    do_q = do_exit = do_quit

    def do_EOF(self, arg: str) -> bool:
        self.message("")
        if not sys.stdin.isatty():
            logger.error(
                "the debugger has no input; --debug needs a terminal, as by docker run -it"
            )
        return self.do_quit(arg)


def use_debugger() -> None:
    """Both `breakpoint()` and `pdb.set_trace()` look the class up by this name."""
    pdb.Pdb = _Debugger  # type: ignore[misc]
