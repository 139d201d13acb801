"""Flags that take one value. Of a repeated one, click keeps the last without a word."""

import functools
from typing import Any

import click

from queuety_pg.cli.output import say


def _only_value(context: click.Context, option: click.Parameter, values: tuple[Any, ...]) -> Any:
    if len(values) > 1:
        raise click.BadParameter("give it only once")
    return values[0] if values else None


def _last_value(context: click.Context, option: click.Parameter, values: tuple[Any, ...]) -> Any:
    if len(values) > 1:
        say(f"Warning: {option.opts[0]} is repeated, and only {values[-1]} counts.", err=True)
    return values[-1] if values else None


single_option = functools.partial(click.option, multiple=True, callback=_only_value)

# For the flags of version 0.1, which scripts may repeat.
last_wins_option = functools.partial(click.option, multiple=True, callback=_last_value)
