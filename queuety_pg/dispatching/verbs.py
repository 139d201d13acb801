"""The words for what can be done to one job or to many, in commands and on pages alike."""

from dataclasses import dataclass

from queuety_pg.dispatching.selection import Action


@dataclass(frozen=True)
class Verb:
    action: Action
    label: str  # of a button
    phrase: str  # "{}" is the jobs
    done: str
    effect: str  # on one job, for the question

    @property
    def path(self) -> str:
        """The name of its command, and of its route."""
        return self.action.replace("_", "-")


RETRY = Verb("retry", "Retry", "Retry {}", "Retried {}", "gets one more attempt")
RUN_NOW = Verb(
    "run_now",
    "Run now",
    "Run {} now",
    "Made {} due",
    "becomes due, though its limits, its order and its parents still hold",
)
SKIP = Verb(
    "skip",
    "Skip",
    "Skip {}",
    "Skipped {}",
    "counts as completed without running, and the jobs that wait for it go on",
)
DISCARD = Verb(
    "discard",
    "Discard",
    "Discard {}",
    "Discarded {}",
    "is cancelled, and so are the jobs that wait for it",
)
CANCEL = Verb(
    "cancel",
    "Cancel",
    "Cancel {}",
    "Cancelled {}",
    "is stopped if it is running, and the jobs that wait for it are cancelled too",
)
VERBS: dict[str, Verb] = {verb.action: verb for verb in (RETRY, RUN_NOW, SKIP, DISCARD, CANCEL)}
