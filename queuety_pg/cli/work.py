"""Commands that run jobs."""

import asyncio
import functools
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

import click
from click.core import ParameterSource

from queuety_pg.app import Queuety
from queuety_pg.cli.base import app_location, main, require_extra, with_app
from queuety_pg.logs import configure_logging, finish_logging
from queuety_pg.values.errors import InvalidInput
from queuety_pg.values.settings import SettingArguments, check_arguments
from queuety_pg.worker.spec import WorkerOptions, make_spec, parse_queues

_RELOAD_GRACE = 2.0
_POSITIVE = click.IntRange(min=1)
_OPTIONS = [
    click.option(
        "--queue", default="default", show_default=True, help="In order: a,b. Or * for all."
    ),
    click.option(
        "--concurrency",
        type=click.IntRange(1, 100_000),
        default=10,
        show_default=True,
        help="Jobs at once in each process.",
    ),
    click.option("--workers", type=_POSITIVE, default=1, show_default=True, help="Processes."),
    click.option("--max-jobs", type=_POSITIVE, help="Replace a process after this many jobs."),
    click.option(
        "--max-memory", type=_POSITIVE, metavar="MB", help="Replace a process above this."
    ),
    click.option("--log-format", type=click.Choice(["text", "json"]), default="text"),
    click.option("--metrics-port", type=click.IntRange(1, 65535), help="For /metrics and /health."),
    click.option("--metrics-host", default="127.0.0.1", show_default=True),
    click.option("--listen-dsn", help="A direct connection for LISTEN, beside a pooler."),
    click.option("--retry-backoff", help="exponential, linear, fixed, or seconds: 10,30,60."),
    click.option("--max-execution-time", type=float, help="Default timeout, in seconds."),
    click.option("--stale-timeout", type=float, help="Seconds of silence before recovery."),
    click.option("--shutdown-grace", type=float, help="Seconds for running jobs to finish."),
    click.option("--poll-interval", type=float, help="Seconds between unprompted claims."),
    click.option("--retention-days", type=float, help="How long to keep finished jobs."),
    click.option("--pool-size", type=_POSITIVE, help="Connections for handlers' own calls."),
    click.option(
        "--debug", is_flag=True, help="For breakpoint(): one job at a time, with no time limit."
    ),
]


def worker_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def _as_a_service(command: Callable[..., None]) -> Callable[..., None]:
    """Readies this process before the app is imported, which may take long, and may print."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        from queuety_pg.supervisor.init_duties import heed_signals_while_starting

        heed_signals_while_starting()
        from queuety_pg.supervisor.child_main import print_line_by_line

        print_line_by_line()
        _check_flags(arguments)
        command(**arguments)

    return run


def _check_flags(flags: dict[str, Any]) -> None:
    """Finds the mistakes that no change to the app could mend, before that is imported."""
    if not flags["location"]:
        raise click.UsageError(
            "a worker needs your handlers: pass --app MODULE:NAME or set QUEUETY_APP"
        )
    for name in ("workers", "concurrency"):
        if flags["debug"] and flags[name] > 1 and _is_given(name):
            raise click.UsageError(f"--debug runs one job at a time, so it cannot go with --{name}")
    try:
        check_arguments({name: flags.get(name) for name in SettingArguments.__annotations__})
        parse_queues(flags["queue"])
    except InvalidInput as error:
        raise click.UsageError(str(error)) from None


def _is_given(flag: str) -> bool:
    return click.get_current_context().get_parameter_source(flag) == ParameterSource.COMMANDLINE


def _reloadable(command: Callable[..., None]) -> Callable[..., None]:
    """With --reload, runs the command in another process, and again whenever the code changes."""

    @click.option("--reload", is_flag=True, help="Replace the worker when a Python file changes.")
    @click.option(
        "--watch",
        multiple=True,
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        help="One more folder for --reload to watch.",
    )
    @click.option("--reload-grace", type=float, hidden=True)  # from the reloader to that process
    @functools.wraps(command)
    def run(reload: bool, watch: tuple[Path, ...], **flags: Any) -> None:
        if watch and not reload:
            raise click.UsageError("--watch needs --reload")
        if reload and flags["once"]:
            raise click.UsageError("--reload keeps running, so it cannot go with --once")
        if reload:
            _reload(watch, flags)
        else:
            command(**flags)

    return run


def _reload(folders: tuple[Path, ...], flags: dict[str, Any]) -> None:
    from queuety_pg.supervisor.reloader import Reloader
    from queuety_pg.supervisor.source_files import SourceFiles

    if (grace := flags["shutdown_grace"]) is None:
        grace = 0 if flags["debug"] else _RELOAD_GRACE
    context = click.get_current_context()
    arguments = ["work", f"--reload-grace={grace}"]
    for option in context.command.params:
        if option.name in flags and _is_given(option.name):
            value = flags[option.name]
            arguments.append(option.opts[0] if value is True else f"{option.opts[0]}={value}")
    configure_logging(flags["log_format"])
    context.call_on_close(finish_logging)
    Reloader(arguments, SourceFiles(folders), grace).run()


@main.command()
@worker_options
@click.option("--once", is_flag=True, help="Make one claim, run it, and exit.")
@_as_a_service
@_reloadable
@with_app
def work(app: Queuety, once: bool, **options: Any) -> None:
    """Run jobs. SIGTERM, SIGINT or SIGHUP drains; a second one stops now."""
    _supervise(app, "once" if once else "work", **options)


@main.command()
@worker_options
@_as_a_service
@with_app
def flush(app: Queuety, **options: Any) -> None:
    """Run jobs until nothing is running or claimable."""
    _supervise(app, "flush", **options)


def _supervise(
    app: Queuety,
    mode: Literal["work", "flush", "once"],
    *,
    queue: str,
    concurrency: int,
    workers: int,
    max_jobs: int | None,
    max_memory: int | None,
    log_format: str,
    metrics_port: int | None,
    metrics_host: str,
    debug: bool,
    reload_grace: float | None = None,
    **settings: Any,
) -> None:
    # Here, so that every other command starts without loading the worker.
    from queuety_pg.supervisor.child_main import ChildConfig
    from queuety_pg.supervisor.supervisor import Supervisor

    location = app_location()
    assert location is not None
    if debug:  # a job that stands at a prompt would not end within any grace
        concurrency, settings["shutdown_grace"] = 1, settings["shutdown_grace"] or 0
    connector, registry = app.internals.connector, app.internals.registry
    connector.override(**settings)
    options = WorkerOptions(
        parse_queues(queue), concurrency, mode, max_jobs, max_memory, is_debugging=debug
    )
    configure_logging(log_format)
    click.get_current_context().call_on_close(finish_logging)
    config = ChildConfig(
        location, connector.arguments, options, [str(entry) for entry in sys.path], log_format
    )
    supervisor = Supervisor(make_spec(registry, connector, options), config, workers, reload_grace)
    with ExitStack() as stack:
        if metrics_port is not None:
            require_extra("prometheus", "--metrics-port", "prometheus_client")
            from queuety_pg.supervisor.metrics_server import serve_metrics

            server = serve_metrics(connector, supervisor, config, metrics_host, metrics_port)
            stack.enter_context(server)
        asyncio.run(supervisor.run())
