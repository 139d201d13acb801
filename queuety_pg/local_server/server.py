"""Creating, starting and stopping one private PostgreSQL server."""

import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal, Self

from queuety_pg.local_server import account, folders
from queuety_pg.local_server.programs import find_programs
from queuety_pg.values.errors import QueuetyError

HOST = "127.0.0.1"
START_TIMEOUT = 300  # Crash recovery comes before the server is ready.
STOP_SIGNALS = {"fast": signal.SIGINT, "immediate": signal.SIGQUIT}


class LocalServer:
    """A PostgreSQL server on loopback, behind a random password, that keeps its data in a folder.

    As a context manager it starts on entry and stops on exit, SIGTERM included.
    """

    programs: Path  # The bin folder, known once the server has started.

    def __init__(
        self,
        directory: Path,
        *,
        version: int | None = None,
        settings: Mapping[str, str] | None = None,
    ) -> None:
        self.directory = directory.absolute()
        self.log = self.directory / "server.log"
        self._data = self.directory / "data"
        self._password = self.directory / "password"
        self._port = self.directory / "port"
        self._version = version
        self._settings = dict(settings or {})
        self._process: subprocess.Popen[bytes] | None = None

    @classmethod
    @contextmanager
    def temporary(
        cls, *, version: int | None = None, settings: Mapping[str, str] | None = None
    ) -> Iterator[Self]:
        """A running server that leaves nothing behind."""
        with _unwinding_on_termination(), ExitStack() as cleanup:
            directory = folders.make_temporary_directory()
            cleanup.callback(shutil.rmtree, directory)
            server = cls(directory, version=version, settings=settings)
            cleanup.callback(server.stop, "immediate")
            server.start()
            yield server

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            cleanup.enter_context(_unwinding_on_termination())
            self.start()
            cleanup.callback(self.stop)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    @property
    def dsn(self) -> str:
        """The superuser's URL."""
        password, port = self._password.read_text(), self._port.read_text()
        return f"postgresql://postgres:{password}@{HOST}:{port}/postgres"

    def start(self) -> None:
        """Return once the server accepts connections. The first start creates the database."""
        try:
            with folders.locked(self.directory):
                self._require_reachable()
                self.programs = find_programs(self._required_version())
                if not self._data.exists():
                    self._initialise()
                self._require_stopped()
                self._serve()
        except OSError as error:
            raise QueuetyError(f"Cannot run PostgreSQL in {self.directory}: {error}") from error

    def stop(self, mode: Literal["fast", "immediate"] = "fast") -> None:
        """Return once the server has gone. `immediate` skips the checkpoint, as a crash would."""
        if self._process is not None:
            self._process.send_signal(STOP_SIGNALS[mode])
            self._process.wait()
            self._process = None

    def wait(self) -> None:
        """Block until interrupted. Raise if the server ends first."""
        if self._process is not None:
            self._process.wait()
        raise self._failure("has stopped")

    def _require_reachable(self) -> None:
        if account.is_root() and account.run("test", "-x", self.directory).returncode != 0:
            raise QueuetyError(
                "PostgreSQL refuses to run as root, and the account that runs it instead, "
                f"{account.unprivileged_account().pw_name}, cannot enter {self.directory}. "
                f"Choose a folder that it can reach, such as {folders.default_directory()}."
            )

    def _required_version(self) -> int | None:
        if not self._data.exists():
            return self._version
        made_by = int((self._data / "PG_VERSION").read_text())
        if self._version not in (None, made_by):
            raise QueuetyError(
                f"{self.directory} holds the data of PostgreSQL {made_by}, not {self._version}. "
                "Choose another folder."
            )
        return made_by

    def _require_stopped(self) -> None:
        if account.run(self.programs / "pg_ctl", "status", "-D", self._data).returncode == 0:
            process_id = self._pid_file_lines()[0]
            raise self._failure(f"is already running, as process {process_id},")

    def _initialise(self) -> None:
        with open(self._password, "w", opener=folders.owner_only) as file:
            file.write(secrets.token_hex(16))
        # Built aside and renamed, so that an interrupted start leaves no half-made database.
        with tempfile.TemporaryDirectory(dir=self.directory) as name:
            staging = Path(name)
            account.hand_over(Path(shutil.copy(self._password, staging / "password")))
            account.hand_over(staging)
            outcome = account.run(
                self.programs / "initdb",
                f"--pgdata={staging / 'data'}",
                f"--pwfile={staging / 'password'}",
                *("--username=postgres", "--auth=scram-sha-256", "--encoding=UTF8", "--no-locale"),
                *(["--no-sync"] if self._settings.get("fsync") == "off" else []),
            )
            if outcome.returncode != 0:
                raise QueuetyError(f"initdb failed in {self.directory}:\n{outcome.stderr.strip()}")
            (staging / "data").rename(self._data)

    def _serve(self) -> None:
        last_port = int(self._port.read_text()) if self._port.exists() else 0
        port = _free_port(last_port)
        while not self._launch(port):
            # Another process may have taken the port between our look and the server's.
            tried, port = port, _free_port(port)
            if port == tried:
                raise self._failure("did not start")
        self._port.write_text(str(port))

    def _launch(self, port: int) -> bool:
        address = {"listen_addresses": HOST, "port": str(port), "unix_socket_directories": ""}
        options = [f"--{name}={value}" for name, value in (self._settings | address).items()]
        ready = False
        try:
            with open(self.log, "a", opener=folders.owner_only) as log:
                # In its own session, so that on Ctrl-C it outlives the clients that are draining.
                self._process = subprocess.Popen(
                    [self.programs / "postgres", "-D", self._data, *options],
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                    **account.process_options(),
                )
            ready = self._becomes_ready(self._process)
        finally:
            if not ready:
                self.stop("immediate")
        return ready

    def _becomes_ready(self, process: subprocess.Popen[bytes]) -> bool:
        deadline = time.monotonic() + START_TIMEOUT
        while process.poll() is None and time.monotonic() < deadline:
            # As pg_ctl does: the file's first line is the process id, and its eighth the status.
            lines = self._pid_file_lines()
            if lines[:1] == [str(process.pid)] and lines[7:8] == ["ready"]:
                return True
            time.sleep(0.01)
        return False

    def _pid_file_lines(self) -> list[str]:
        try:
            text = (self._data / "postmaster.pid").read_text()
        except FileNotFoundError:
            return []
        return [line.strip() for line in text.splitlines()]

    def _failure(self, problem: str) -> QueuetyError:
        with self.log.open(errors="replace") as log:
            tail = "".join(deque(log, maxlen=10)).rstrip()
        return QueuetyError(f"PostgreSQL {problem} in {self.directory}. {self.log} ends:\n{tail}")


def _free_port(preferred: int) -> int:
    with suppress(OSError), socket.create_server((HOST, preferred)) as probe:
        return int(probe.getsockname()[1])
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def _unwinding_on_termination() -> Iterator[None]:
    """Make SIGTERM and SIGHUP run clean-up code as Ctrl-C does, unless the caller handles them."""
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) is signal.SIG_DFL:
                    signal.signal(number, lambda received, frame: sys.exit(128 + received))
                    restore.callback(signal.signal, number, signal.SIG_DFL)
        yield
