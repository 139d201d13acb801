import os
import tempfile
from pathlib import Path

import click

from tests.chaos.faults import FAULTS
from tests.chaos.run import run_chaos
from tests.support.journal import VARIABLE, Journal


@click.command()
@click.option("--seed", default=1, show_default=True)
@click.option("--jobs", type=click.IntRange(min=1000), default=100_000, show_default=True)
@click.option("--rounds", default=8, show_default=True, help="How often each fault strikes.")
@click.option("--without-token-check", is_flag=True, help="Break the queue, to test the checker.")
def main(seed, jobs, rounds, without_token_check):
    """Work jobs under random faults, and check that none is lost."""
    faults = FAULTS * rounds
    if without_token_check:  # Only a worker that comes back from a freeze has stale tokens to use.
        faults = ["stop_worker"] * len(faults)
    with tempfile.TemporaryDirectory() as folder:
        journal = Journal(Path(folder))
        os.environ[VARIABLE] = str(journal.path)
        findings = run_chaos(
            journal, seed=seed, jobs=jobs, faults=faults, checks_tokens=not without_token_check
        )
    print(", ".join(f"{name.replace('_', ' ')}: {n:,}" for name, n in vars(findings).items()))
    raise SystemExit(0 if findings.is_clean else 1)


main()
