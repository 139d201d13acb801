"""What a handler raises to choose how its attempt ends."""

from queuety_pg.values.checks import Duration, to_seconds


class Snooze(Exception):
    """Raise it in a handler to put the job back for a while, without spending an attempt."""

    def __init__(self, seconds: Duration) -> None:
        super().__init__(seconds)
        self.seconds = to_seconds("Snooze's seconds", seconds)


class Bury(Exception):
    """Raise it in a handler to give up on the job at once."""

    def __init__(self, reason: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
