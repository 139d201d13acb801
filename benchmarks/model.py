"""A scenario is some trials, which measure, and some targets, which judge the trials' medians."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from benchmarks.contenders import QUEUETY, Contender

if TYPE_CHECKING:
    from benchmarks.arena import Arena

Figures = dict[str, float]  # By unit, such as {"jobs/s": 20_000, "peak MB": 45}.

RATE = "jobs/s"
MEMORY = "peak MB"


class TrialError(Exception):
    """A trial could not produce a figure."""


@dataclass(frozen=True)
class Trial:
    name: str
    measure: Callable[[Arena], Figures]
    contender: Contender = QUEUETY
    # State that is slow to build: made once, then copied for each run.
    template: Callable[[Arena], object] | None = None
    # Who installs the schema and builds the template, if that is not the contender itself.
    installer: Contender | None = None


Medians = Mapping[Trial, Figures]
Reading = Callable[[Medians], float]


@dataclass(frozen=True)
class Target:
    claim: str
    reading: Reading
    at_least: float = -math.inf
    at_most: float = math.inf


@dataclass(frozen=True)
class Scenario:
    name: str
    trials: Sequence[Trial]
    targets: Sequence[Target]
    only_when_named: bool = False


def figure(trial: Trial, unit: str) -> Reading:
    return lambda medians: medians[trial][unit]


def ratio(trial: Trial, *baselines: Trial, unit: str = RATE) -> Reading:
    """The trial's figure over the highest of the baselines'."""
    return lambda medians: medians[trial][unit] / max(medians[other][unit] for other in baselines)
