"""Finding PostgreSQL's programs, or installing them where the machine has none."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from queuety_pg.local_server import account, folders
from queuety_pg.values.errors import QueuetyError

OLDEST_VERSION = 15
INSTALLED_VERSION = 18
DEBIAN_VERSIONS = Path("/usr/lib/postgresql")


def find_programs(version: int | None = None) -> Path:
    """The bin folder of a supported PostgreSQL server, or of exactly that major version."""
    if version is not None and version < OLDEST_VERSION:
        raise QueuetyError(f"PostgreSQL {version} is too old: expected {OLDEST_VERSION} or later.")
    for folder in _folders_on_this_machine():
        found = major_version(folder)
        if found is not None and found >= OLDEST_VERSION and version in (None, found):
            return folder
    return _from_conda_forge(version or INSTALLED_VERSION)


def major_version(programs: Path) -> int | None:
    """None where the folder has no server, or none that the server's account may run."""
    try:
        banner = account.run(programs / "postgres", "--version").stdout
    except OSError:
        return None
    match = re.search(r"\(PostgreSQL\) (\d+)", banner)
    return int(match[1]) if match and (programs / "initdb").exists() else None


def _folders_on_this_machine() -> Iterator[Path]:
    for folder in os.get_exec_path():
        if postgres := shutil.which("postgres", path=folder):
            yield Path(postgres).resolve().parent
    if pg_config := shutil.which("pg_config"):
        answer = subprocess.run([pg_config, "--bindir"], capture_output=True, text=True)
        if answer.returncode == 0:
            yield Path(answer.stdout.strip())
    yield from sorted(DEBIAN_VERSIONS.glob("*/bin"), reverse=True)


def _from_conda_forge(version: int) -> Path:
    cache = folders.cache_directory()
    prefix = cache / f"postgresql-{version}"
    # The prefix is written into the programs, so they cannot be installed aside and renamed.
    complete = prefix / ".complete"
    with folders.locked(cache):
        if not complete.exists():
            shutil.rmtree(prefix, ignore_errors=True)
            _install(version, prefix, downloads=cache / "downloads")
            complete.touch()
    return prefix / "bin"


def _install(version: int, prefix: Path, downloads: Path) -> None:
    if importlib.util.find_spec("rattler") is None:
        raise QueuetyError(
            f"Found no PostgreSQL {version} server on this machine. Put its programs on PATH, "
            "or install queuety-pg with its `embedded` extra, which downloads them."
        )
    print(f"Installing PostgreSQL {version} from conda-forge into {prefix}", file=sys.stderr)
    # A process of its own keeps the installer's event loop, threads and umask from the caller.
    installer = Path(__file__).with_name("conda_forge.py")
    outcome = subprocess.run(
        [sys.executable, "-P", installer, f"postgresql {version}.*", prefix, downloads],
        capture_output=True,
        text=True,
        umask=0o022,
    )
    if outcome.returncode != 0:
        raise QueuetyError(
            f"Could not install PostgreSQL {version} from conda-forge: {outcome.stderr.strip()}\n"
            "Check the network, or put PostgreSQL's programs on PATH."
        )
