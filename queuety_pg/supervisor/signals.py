"""The signals that stop a worker."""

import signal

STOP_NOW = signal.SIGUSR1  # from the supervisor to its processes
RELOAD = signal.SIGUSR2  # from the reloader to the supervisor


def drain_signals() -> list[signal.Signals]:
    """`nohup` starts us with SIGHUP ignored, and so it stays."""
    heeds_hangup = signal.getsignal(signal.SIGHUP) != signal.SIG_IGN
    return [signal.SIGTERM, signal.SIGINT, *([signal.SIGHUP] if heeds_hangup else [])]
