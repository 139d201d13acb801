"""A streaming standby of a local server, to fall behind and to be promoted."""

import secrets
import shutil
from contextlib import ExitStack

import psycopg

from queuety_pg.local_server import LocalServer, account, folders
from tests.support.waiting import until

INHERITED_SETTINGS = "SELECT name, setting FROM pg_settings WHERE source = 'command line'"


class Standby:
    """As a context manager, it copies the primary on entry and leaves nothing behind on exit.

    Workers follow a failover through a `Proxy`, with `proxy.redirect(standby.dsn)`.
    """

    def __init__(self, primary):
        self._primary = primary

    def __enter__(self):
        with ExitStack() as cleanup:
            directory = folders.make_temporary_directory()
            cleanup.callback(shutil.rmtree, directory)
            self._copy_primary(directory)
            settings = dict(_execute(self._primary, INHERITED_SETTINGS))
            settings["wal_retrieve_retry_interval"] = "100ms"
            self.server = LocalServer(directory, settings=settings)
            cleanup.callback(self.server.stop, "immediate")
            self.server.start()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception):
        self._cleanup.close()

    @property
    def dsn(self):
        return self.server.dsn

    def wait_until_caught_up(self):
        """Returns once the standby has replayed all that the primary had committed at the call."""
        # A commit that writes WAL and waits for it flushes the asynchronous commits before it.
        [(position,)] = _execute(self._primary, "SELECT pg_logical_emit_message(true, '', '')")
        query = "SELECT pg_last_wal_replay_lsn() >= %s"
        until(lambda: _execute(self.server, query, position) == [(True,)])

    def disconnect(self):
        """Stops receiving WAL, so that nothing committed from now on reaches the standby."""
        _execute(self.server, "ALTER SYSTEM SET primary_conninfo = ''")
        self.server.stop()
        self.server.start()

    def promote(self):
        """Returns once the standby accepts writes. The old primary is the caller's to stop."""
        assert _execute(self.server, "SELECT pg_promote()") == [(True,)]

    def _copy_primary(self, directory):
        shutil.copy(self._primary.directory / "password", directory)
        (directory / "data").mkdir(mode=0o700)
        account.hand_over(directory / "data")
        outcome = account.run(
            self._primary.programs / "pg_basebackup",
            f"--dbname={self._primary.dsn}",
            f"--pgdata={directory / 'data'}",
            # The slot makes the primary keep the WAL that a slow standby has yet to fetch.
            *("--create-slot", f"--slot=standby_{secrets.token_hex(4)}"),
            *("--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"),
        )
        assert outcome.returncode == 0, outcome.stderr


def _execute(server, query, *parameters):
    with psycopg.connect(server.dsn, autocommit=True) as connection:
        cursor = connection.execute(query, parameters or None)
        return cursor.fetchall() if cursor.description else None
