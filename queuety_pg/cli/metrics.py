"""The command that shows how each handler has fared."""

import click

from queuety_pg.app import Queuety
from queuety_pg.cli.arguments import seconds
from queuety_pg.cli.base import main, with_app
from queuety_pg.cli.output import duration, json_option, print_json, print_table, say
from queuety_pg.cli.repeats import last_wins_option
from queuety_pg.database import queries
from queuety_pg.values.checks import to_span

_COUNTS = ("completed", "failed", "buried")
_TIMES = ("run_mean", "run_p95", "wait_mean", "wait_p95")


@main.command()
@click.option("--since", type=seconds, default="1h", show_default=True, metavar="AGE")
@last_wins_option("--queue", help="Only this queue.")
@json_option
@with_app
def metrics(app: Queuety, since: float, queue: str | None, as_json: bool) -> None:
    """Show each handler's completions, failed attempts, run time and wait."""
    call = queries.handler_metrics(to_span("--since", since), queue)
    handlers = app.internals.connector.run(call)
    if as_json:
        print_json(handlers)
    elif handlers:
        figures = [f">{key.replace('_', ' ')}" for key in (*_COUNTS, "error_rate", *_TIMES)]
        rows = (
            [
                each["handler"],
                *(f"{each[key]:,}" for key in _COUNTS),
                f"{each['error_rate']:.1%}",
                *(duration(each[key]) for key in _TIMES),
            ]
            for each in handlers
        )
        print_table(["handler", *figures], rows)
    else:
        say(f"No job has completed or failed in the last {duration(since)}.")
