"""Medians and verdicts, for the terminal and as JSON."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from benchmarks.model import Figures, Medians, Scenario, Target, Trial

Samples = Mapping[Trial, Sequence[Figures]]


def medians_of(samples: Samples) -> Medians:
    return {
        trial: {unit: statistics.median(run[unit] for run in runs) for unit in runs[0]}
        for trial, runs in samples.items()
    }


def describe(figures: Figures) -> str:
    return ", ".join(f"{_number(value)} {unit}" for unit, value in figures.items())


def print_report(scenarios: Sequence[Scenario], medians: Medians) -> None:
    for scenario in scenarios:
        measured = [trial for trial in scenario.trials if trial in medians]
        if not measured:
            continue
        print(f"\n{scenario.name}")
        width = max(58, *(len(trial.name) for trial in measured))
        for trial in measured:
            print(f"  {trial.name:<{width}} {describe(medians[trial])}")
        for target in scenario.targets:
            value, verdict = _judge(target, medians)
            shown = "-" if value is None else _number(value)
            print(f"  {verdict:<7} {target.claim:<62} {shown:>7}  ({_bound(target)})")


def as_json(scenarios: Sequence[Scenario], samples: Samples) -> dict[str, Any]:
    medians = medians_of(samples)
    return {
        "trials": {
            trial.name: {"median": medians[trial], "runs": runs} for trial, runs in samples.items()
        },
        "targets": [
            {
                "scenario": scenario.name,
                "claim": target.claim,
                "target": _bound(target),
                "value": value,
                "verdict": verdict,
            }
            for scenario in scenarios
            for target in scenario.targets
            for value, verdict in [_judge(target, medians)]
        ],
    }


def _judge(target: Target, medians: Medians) -> tuple[float | None, str]:
    try:
        value = target.reading(medians)
    except KeyError:  # One of its trials failed or was left out.
        return None, "not run"
    return value, "met" if target.at_least <= value <= target.at_most else "MISSED"


def _bound(target: Target) -> str:
    if math.isfinite(target.at_least):
        return f"at least {target.at_least:g}"
    return f"at most {target.at_most:g}"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
