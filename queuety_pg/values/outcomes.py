"""What a handler raises to choose how its attempt ends."""

from queuety_pg.values.checks import Duration, to_seconds


class Snooze(Exception):
    """Raise it in a handler to put the job back for a while, without spending an attempt."""

    def __init__(self, seconds: Duration) -> None:
        super().__init__(seconds)
        self.seconds = to_seconds("Snooze's seconds", seconds)


class Retry(Exception):
    """Raise it in a handler to fail this attempt, and have the next one after `delay`.

    Without a delay the job's backoff applies. On the last attempt the job is buried.
    """

    def __init__(self, delay: Duration | None = None) -> None:
        super().__init__(delay)
        self.delay = None if delay is None else to_seconds("Retry's delay", delay)

    def __str__(self) -> str:
        """The cause, since that is what the job's `last_error` should tell."""
        cause = self.__cause__ if self.__suppress_context__ else self.__context__
        if cause is not None:
            return f"{type(cause).__name__}: {cause}".removesuffix(": ")
        return "" if self.delay is None else f"asked for a delay of {self.delay:g} s"


class Bury(Exception):
    """Raise it in a handler to give up on the job at once."""

    def __init__(self, reason: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
