"""This checkout beside the oldest supported release."""

from dataclasses import replace

from benchmarks.contenders import RELEASE
from benchmarks.model import Scenario, Target, ratio
from benchmarks.scenarios.peers import ASYNC, PLAIN

_ours = {"sync": PLAIN, "async": ASYNC}
_theirs = {
    kind: replace(trial, name=f"drain: {RELEASE.title}, {kind} handler", contender=RELEASE)
    for kind, trial in _ours.items()
}

SCENARIOS = [
    Scenario(
        "release",
        [trial for kind in _ours for trial in (_ours[kind], _theirs[kind])],
        [
            Target(f"{kind}: share of its rate", ratio(_ours[kind], _theirs[kind]), at_least=1)
            for kind in _ours
        ],
    )
]
