"""`python -m benchmarks`: run the scenarios and judge their medians against the targets."""

import json
import os
import platform
import sys
import time
from pathlib import Path

import click
import psutil
import psycopg

from benchmarks import report
from benchmarks.chart import drain_chart
from benchmarks.contenders import CONTENDERS, SCRATCH
from benchmarks.runner import SERVER_SETTINGS, Runner
from benchmarks.scenarios import SCENARIOS
from queuety_pg.local_server import LocalServer

NAMES = [contender.name for contender in CONTENDERS]


def parse_contenders(context: click.Context, option: click.Parameter, text: str) -> list[str]:
    return [click.Choice(NAMES).convert(name, option, context) for name in text.split(",")]


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice(list(SCENARIOS)))
@click.option("--postgres", type=click.IntRange(min=15), default=18, help="Its major version.")
@click.option("--runs", type=click.IntRange(min=1), default=3, help="Runs of each trial.")
@click.option(
    "--scale", type=click.FloatRange(0, min_open=True), default=1, help="Multiplies job counts."
)
@click.option("--only", default=",".join(NAMES), callback=parse_contenders, help="Contenders.")
@click.option("--chart", type=click.Path(path_type=Path), help="Draw the drain rates as SVG.")
def main(
    names: list[str], postgres: int, runs: int, scale: float, only: list[str], chart: Path | None
) -> None:
    """Run the named scenarios, or all but `hold` and `peer-tuning`.

    Exits 1 if a trial fails, but not for a missed target.
    """
    usual = [scenario for scenario in SCENARIOS.values() if not scenario.only_when_named]
    scenarios = [SCENARIOS[name] for name in names] or usual
    wanted = dict.fromkeys(trial for scenario in scenarios for trial in scenario.trials)
    trials = [trial for trial in wanted if trial.contender.name in only]
    if not trials:
        raise click.UsageError("None of those contenders takes part in those scenarios.")
    if chart and SCENARIOS["drain"] not in scenarios:
        raise click.UsageError("--chart needs the drain scenario.")

    SCRATCH.mkdir(exist_ok=True)
    contenders = dict.fromkeys(
        each for trial in trials for each in (trial.contender, trial.installer) if each
    )
    versions = {contender.name: contender.fetch() for contender in contenders}
    with LocalServer.temporary(version=postgres, settings=SERVER_SETTINGS) as server:
        with psycopg.connect(server.dsn) as conn:
            versions["postgresql"] = str(conn.info.parameter_status("server_version"))
        runner = Runner(server, scale)
        runner.run(trials, runs)

    memory = psutil.virtual_memory().total / 2**30
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GiB"
    print(f"\nMedians of {runs}, at scale {scale:g}, on {machine}")
    print(", ".join(f"{name} {version}" for name, version in versions.items()))
    for contender in contenders:
        if contender.share < 1:
            print(f"{contender.title} is slow, so it drains {contender.share:.0%} as many jobs.")
    medians = report.medians_of(runner.samples)
    report.print_report(scenarios, medians)

    results = SCRATCH / time.strftime(f"results-{postgres}-%Y%m%d-%H%M%S.json")
    failures = {trial.name: reason for trial, reason in runner.failures.items()}
    setup = {"machine": machine, "versions": versions, "server": SERVER_SETTINGS, "scale": scale}
    document = setup | report.as_json(scenarios, runner.samples) | {"failures": failures}
    results.write_text(json.dumps(document, indent=2))
    print(f"\nWrote {results}")
    if chart:
        chart.write_text(drain_chart(medians))
    if failures:
        sys.exit(f"Failed: {'; '.join(failures)}")


if __name__ == "__main__":
    main()
