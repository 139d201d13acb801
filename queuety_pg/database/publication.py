"""What an app declares to the database: its handlers' settings, schedules and retention."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from queuety_pg.database import queries
from queuety_pg.database.call import Call
from queuety_pg.database.pool import Pool
from queuety_pg.values.settings import connection_string

PAUSE_WHILE_BUSY = 0.02
_PER_CALL = 200


@dataclass(frozen=True)
class Publication:
    by_kind: dict[str, dict[str, Any]]

    def __bool__(self) -> bool:
        return any(self.by_kind.values())

    def declarations(self, publisher_id: int) -> Iterator[Call[object]]:
        for kind, declared in self.by_kind.items():
            items = list(declared.items())
            for start in range(0, len(items), _PER_CALL):
                yield queries.declare(publisher_id, kind, dict(items[start : start + _PER_CALL]))

    def publish(self, dsn: str, prunes: bool = False) -> dict[str, list[str]]:
        """Puts it in force without a lease. Returns the schedules that pruning removed and kept."""
        with closing(Pool(connection_string(dsn, "queuety-pg migrate"), 1)) as pool:
            publisher_id = pool.run(queries.begin_publication(None))
            for call in self.declarations(publisher_id):
                pool.run(call)
            while (state := pool.run(queries.apply_declarations(reachable_for=0))) != "done":
                time.sleep(PAUSE_WHILE_BUSY if state == "busy" else 0)
            return pool.run(queries.prune_schedules(publisher_id)) if prunes else {}
