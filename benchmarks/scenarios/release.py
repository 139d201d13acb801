"""Plain jobs in this checkout, beside the oldest supported release and the last without steps."""

from dataclasses import replace

from benchmarks.contenders import BEFORE_STEPS, RELEASE, Contender
from benchmarks.model import Scenario, Target, ratio
from benchmarks.scenarios.peers import ASYNC, PLAIN

OURS = {"sync": PLAIN, "async": ASYNC}


def beside(earlier: Contender) -> Scenario:
    theirs = {
        kind: replace(trial, name=f"drain: {earlier.title}, {kind} handler", contender=earlier)
        for kind, trial in OURS.items()
    }
    return Scenario(
        earlier.name,
        [trial for kind in OURS for trial in (OURS[kind], theirs[kind])],
        [
            Target(f"{kind}: share of its rate", ratio(OURS[kind], theirs[kind]), at_least=1)
            for kind in OURS
        ],
    )


SCENARIOS = [beside(RELEASE), beside(BEFORE_STEPS)]
