"""A job's steps, its waits and its signals: when each wait can end, and with what."""

import math
from dataclasses import dataclass, field


@dataclass(eq=False)
class Signal:
    name: str
    value: object
    follows: list["Signal"] = field(repr=False)  # those that its sender could see
    committed_at: float = math.inf


@dataclass(eq=False)
class Step:
    kind: str
    deadline: float = math.inf
    signal: str | None = None
    children: list = field(default_factory=list)  # None stands for one to be dispatched anew
    results: dict = field(default_factory=dict)  # those that a run has stored, by position
    is_finished: bool = False
    result: object = None
    error: str | None = None  # its type
    is_fatal: bool = False  # a run whose uncaught failure has buried the job


class Steps:
    """Those of one job."""

    def __init__(self):
        self.by_name = {}  # The finished ones are in the order in which they finished.
        self.signals = []  # committed, and not yet received

    def open_waits(self):
        return [name for name, step in self.by_name.items() if not step.is_finished]

    def finished(self):
        return [name for name, step in self.by_name.items() if step.is_finished]

    def children(self):
        return [child for step in self.by_name.values() for child in step.children if child]

    def lacks_result_of(self, child):
        runs = [step for step in self.by_name.values() if child in step.children]
        return any(run.children.index(child) not in run.results for run in runs)

    def finish(self, name, result=None, error=None):
        step = self.by_name[name] = self.by_name.pop(name)
        step.is_finished, step.result, step.error = True, result, error

    def next_signals(self, step):
        """Those that it may take. Signals from overlapping transactions may come in any order."""
        timely = [
            signal
            for signal in self.signals
            if signal.name == step.signal and signal.committed_at < step.deadline
        ]
        return [signal for signal in timely if not any(each in timely for each in signal.follows)]

    def can_end(self, name, now):
        step = self.by_name[name]
        if step.kind == "run":
            return None in step.children or all(child.has_ended for child in step.children)
        return step.deadline <= now or bool(self.next_signals(step))
