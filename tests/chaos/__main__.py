import logging
import os
import tempfile
from pathlib import Path

import click

from tests.chaos.faults import FAULTS
from tests.chaos.run import run_chaos
from tests.chaos.sabotage import SABOTAGES
from tests.support.journal import VARIABLE, Journal


@click.command()
@click.option("--seed", default=1, show_default=True)
@click.option("--jobs", type=click.IntRange(min=1000), default=100_000, show_default=True)
@click.option("--rounds", default=6, show_default=True, help="How often each fault strikes.")
@click.option("--fault", "faults", type=click.Choice(FAULTS), multiple=True, help="Only these.")
@click.option("--sabotage", type=click.Choice(SABOTAGES), help="Break the queue, to test a check.")
@click.option("--without-token-check", is_flag=True, help="The same as --sabotage no-token-check.")
@click.option(
    "--keep",
    type=click.Path(file_okay=False, path_type=Path),
    help="A new folder in which to leave the journal and the workers' logs.",
)
def main(seed, jobs, rounds, faults, sabotage, without_token_check, keep):
    """Use every feature under random faults, and check the guarantees."""
    logging.getLogger("psycopg.pool").setLevel(logging.ERROR)  # It remarks on every outage.
    sabotage = SABOTAGES.get("no-token-check" if without_token_check else sabotage)
    faults = faults or (sabotage and sabotage.faults) or FAULTS
    if keep:
        keep.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as folder:
        journal = Journal((keep or Path(folder)).absolute())
        os.environ[VARIABLE] = str(journal.path)
        findings = run_chaos(
            journal, seed=seed, jobs=jobs, faults=list(faults) * rounds, sabotage=sabotage
        )
    print(findings)
    raise SystemExit(1 if findings.failed else 0)


main()
