"""What a worker is to run, and how. The worker never sees the app itself."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from queuety_pg.database.connector import Connector
from queuety_pg.database.publication import Publication
from queuety_pg.handlers.registry import Registry
from queuety_pg.running.attempt import Children
from queuety_pg.running.handler import Handler
from queuety_pg.values.checks import refuse, to_name
from queuety_pg.values.settings import Settings


@dataclass(frozen=True)
class WorkerOptions:
    queues: list[str] | None = None  # in order of service; None for all
    concurrency: int = 10
    mode: Literal["work", "flush", "once"] = "work"
    max_jobs: int | None = None
    max_memory: int | None = None  # megabytes
    is_supervised: bool = True
    suspects_of: int | None = None  # it claims nothing, and runs the crash suspects of this worker
    is_debugging: bool = False  # a job may pause for any time: no limits, and no claiming ahead


@dataclass(frozen=True)
class WorkerSpec:
    options: WorkerOptions
    settings: Settings
    connector: Connector  # for the calls that handlers and middleware make
    handlers: Mapping[str, Handler]
    handler_settings: Mapping[str, Mapping[str, Any]]  # of the user's own handlers, without hooks
    publication: Publication
    to_children: Callable[[Any], Children]


def make_spec(registry: Registry, connector: Connector, options: WorkerOptions) -> WorkerSpec:
    """Call it after the start-up hooks, which may define handlers."""
    settings = connector.settings
    handlers, declared = registry.worker_handlers(), registry.handler_settings()
    publication = registry.publication(settings.retention_days)
    return WorkerSpec(
        options, settings, connector, handlers, declared, publication, registry.to_children
    )


def parse_queues(queues: str | Sequence[str]) -> list[str] | None:
    names = [name.strip() for name in queues.split(",")] if isinstance(queues, str) else queues
    if not names:
        refuse("queues", "at least one name, or *", queues)
    return None if "*" in names else [to_name("queue", name) for name in names]
