import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import psycopg
import pytest

from queuety_pg.errors import QueuetyError
from queuety_pg.local_server import LocalServer, find_programs, folders
from queuety_pg.local_server.programs import major_version
from tests.support.server import requested_version

OPTIONS = {"version": requested_version(), "settings": {"fsync": "off"}}


@pytest.fixture(scope="module")
def server():
    with LocalServer.temporary(**OPTIONS) as server:
        yield server


@pytest.fixture
def directory():
    """Unlike `tmp_path`, a folder that root's server can reach."""
    directory = folders.make_temporary_directory()
    yield directory
    shutil.rmtree(directory)


def value_of(server, query):
    with psycopg.connect(server.dsn) as conn:
        return conn.execute(query).fetchone()[0]


def test_it_speaks_utf8_and_takes_settings(server):
    assert value_of(server, "SHOW server_encoding") == "UTF8"
    assert value_of(server, "SHOW fsync") == "off"


def test_other_users_are_kept_out(server):
    assert value_of(server, "SHOW listen_addresses") == "127.0.0.1"
    assert value_of(server, "SHOW unix_socket_directories") == ""
    for name in ("password", "data", "server.log"):
        assert (server.directory / name).stat().st_mode & 0o077 == 0
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        psycopg.connect(server.dsn, password="wrong")


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_data_and_address_survive_a_restart(server, mode):
    dsn = server.dsn
    role = psycopg.sql.Identifier(mode)
    with psycopg.connect(dsn) as conn:
        conn.execute(psycopg.sql.SQL("CREATE ROLE {}").format(role))
    server.stop(mode)
    with pytest.raises(psycopg.OperationalError):
        psycopg.connect(dsn)
    server.start()
    assert server.dsn == dsn
    assert mode in value_of(server, "SELECT array_agg(rolname::text) FROM pg_roles")


def test_it_moves_when_its_port_is_taken(server):
    port = urlsplit(server.dsn).port
    server.stop()
    with socket.create_server(("127.0.0.1", port)):
        server.start()
    assert value_of(server, "SELECT inet_server_port()") != port


def test_a_second_start_is_refused_and_harms_nothing(server):
    with pytest.raises(QueuetyError, match="already running"), LocalServer(server.directory):
        pass
    assert value_of(server, "SELECT 1") == 1


def test_data_is_opened_only_by_the_version_that_made_it(server):
    made_by = major_version(server.programs)
    with pytest.raises(QueuetyError, match=f"data of PostgreSQL {made_by}, not {made_by + 1}"):
        LocalServer(server.directory, version=made_by + 1).start()
    server.stop()
    with LocalServer(server.directory) as reopened:
        assert major_version(reopened.programs) == made_by
    server.start()


def test_a_failed_start_quotes_the_log(directory):
    server = LocalServer(directory / "new", settings={"fsync": "off", "work_mem": "plenty"})
    with pytest.raises(QueuetyError, match='invalid value for parameter "work_mem"'):
        server.start()


def test_a_folder_that_others_can_write_to_is_refused(directory):
    directory.chmod(0o777)
    with pytest.raises(QueuetyError, match="Other users can write"):
        LocalServer(directory).start()
    assert list(directory.iterdir()) == []


def test_a_missing_server_names_the_extra(directory, monkeypatch):
    monkeypatch.setattr(folders, "cache_directory", lambda: directory)
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(QueuetyError, match="`embedded` extra"):
        find_programs(99)


def test_an_unsupported_version_is_refused():
    with pytest.raises(QueuetyError, match="expected 15 or later"):
        find_programs(14)


WAITS_WITH_A_SERVER = """
import signal, time
from queuety_pg.local_server import LocalServer
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it ignored.
with LocalServer.temporary(settings={"fsync": "off"}) as server:
    print(server.directory, flush=True)
    time.sleep(60)
"""


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_temporary_server_leaves_nothing(interruption):
    command = [sys.executable, "-c", WAITS_WITH_A_SERVER]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as program:
        directory = Path(program.stdout.readline().strip())
        [postgres] = program.children()
        assert (directory / "data").exists()
        program.send_signal(interruption)
    assert not postgres.is_running()
    assert not directory.exists()
