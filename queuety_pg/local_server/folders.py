"""Where programs and data are kept, and how other local users are kept away from them."""

import fcntl
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from queuety_pg.local_server import account
from queuety_pg.values.errors import QueuetyError

NAME = "queuety-pg"

# Root's server runs as another account, which must pass through a folder but need not list it.
# That account cannot enter root's home or root's own TMPDIR, so root uses the system's folders.
PASSABLE = 0o711


def default_directory() -> Path:
    """Where `queuety-pg dev` keeps its data."""
    home = Path("/var/lib", NAME) if account.is_root() else platformdirs.user_data_path(NAME)
    return home / "dev"


def cache_directory() -> Path:
    return Path("/var/cache", NAME) if account.is_root() else platformdirs.user_cache_path(NAME)


def make_temporary_directory() -> Path:
    directory = Path(tempfile.mkdtemp(prefix=f"{NAME}-", dir="/tmp" if account.is_root() else None))
    directory.chmod(PASSABLE)
    return directory


@contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Create the folder if need be, check that it is ours alone, and take turns to work in it."""
    _create(directory)
    _require_ours(directory)
    with open(directory / "lock", "w", opener=owner_only) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def owner_only(path: str, flags: int) -> int:
    """An `opener` for files that no other user may read."""
    return os.open(path, flags, 0o600)


def _create(directory: Path) -> None:
    for folder in [*reversed(directory.parents), directory]:
        if not folder.exists():
            folder.mkdir(mode=PASSABLE, exist_ok=True)
            folder.chmod(PASSABLE)  # Whatever the umask.


def _require_ours(directory: Path) -> None:
    # In a shared folder, another user could have planted the name, as a folder or as a link.
    status = directory.stat()
    owners = {status.st_uid, directory.lstat().st_uid}
    if owners != {os.geteuid()} or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise QueuetyError(
            f"Other users can write to {directory}. "
            "Choose a folder that you own and only you can write to, or one that does not exist."
        )
