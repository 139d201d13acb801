"""The app: the one object that users hold."""

import sys
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any, Self, Unpack

from queuety_pg import default_app, schema
from queuety_pg.administration import Administration
from queuety_pg.calls import Call
from queuety_pg.client import Client
from queuety_pg.dispatching import Dispatching
from queuety_pg.payloads import to_json
from queuety_pg.registry import Registry
from queuety_pg.scheduling import Scheduling
from queuety_pg.settings import SettingArguments, connection_string
from queuety_pg.steps import Blocking, Steps, awaitable, blocking


class Queuety(Dispatching, Administration, Scheduling):
    """A queue in one database. It connects on first use, and is safe across threads and fork."""

    def __init__(
        self,
        dsn: str | None = None,
        *,
        middleware: Sequence[Any] = (),
        **settings: Unpack[SettingArguments],
    ) -> None:
        Client.__init__(self, {"dsn": dsn, **settings})
        Registry.__init__(self, middleware, module=sys._getframe(1).f_globals.get("__name__", ""))
        default_app.note(self, is_open=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def set_default(self) -> None:
        """Makes this the app that job classes dispatch through."""
        default_app.note(self, is_open=True)
        default_app.choose(self)

    def worker(
        self, queues: str | Sequence[str] = "default", *, concurrency: int = 10
    ) -> AbstractAsyncContextManager[None]:
        """For `async with`: works jobs in this process, async ones on the running event loop."""
        from queuety_pg.worker.embedded import run_embedded  # dispatchers need none of it

        return run_embedded(self, queues, concurrency)

    def _migrate(self, api_schema: str | None = None) -> Steps[None]:
        """Installs or upgrades the schema, and publishes this app's handlers and schedules."""
        conninfo = connection_string(self._settings.dsn, "queuety-pg migrate")
        yield Blocking(partial(schema.migrate, conninfo, api_schema))
        for call in self._publications():
            yield from self._ask(call)

    def _publications(self) -> list[Call[Any]]:
        """The calls that tell the database what this app declares."""
        handlers = {name: handler.settings for name, handler in self._own_handlers().items()}
        calls: list[Call[Any]] = [Call("queuety.publish(%s)", [to_json(handlers)])]
        if schedules := list(self._schedules.values()):
            calls.append(Call("queuety.publish_schedules(%s)", [to_json(schedules)]))
        if (days := self._settings.retention_days) is not None:
            calls.append(Call("queuety.set_retention(make_interval(secs => %s))", [days * 86400]))
        return calls

    def _close(self) -> Steps[None]:
        """Closes the app's connections. Using it again opens new ones."""
        default_app.note(self, is_open=False)
        yield Blocking(self._close_pool)

    migrate, amigrate = blocking(_migrate), awaitable(_migrate)
    close, aclose = blocking(_close), awaitable(_close)
