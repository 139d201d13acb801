"""The account that PostgreSQL's programs run as: the caller's own, unless the caller is root."""

import os
import pwd
import subprocess
from pathlib import Path
from typing import Any


def is_root() -> bool:
    return os.geteuid() == 0


def unprivileged_account() -> pwd.struct_passwd:
    # `postgres` comes first because other services may share `nobody`.
    try:
        return pwd.getpwnam("postgres")
    except KeyError:
        return pwd.getpwnam("nobody")


def process_options() -> dict[str, Any]:
    """Arguments for `subprocess` that run a program as that account, in a clean environment."""
    options: dict[str, Any] = {"cwd": "/", "stdin": subprocess.DEVNULL}
    # The caller's PG* variables describe some other server. macOS needs a locale to be named.
    options["env"] = {"PATH": os.defpath, "LC_ALL": "C"}
    if is_root():
        account = unprivileged_account()
        options |= {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
    return options


def run(*command: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, capture_output=True, text=True, errors="replace", **process_options()
    )


def hand_over(path: Path) -> None:
    if is_root():
        account = unprivileged_account()
        os.chown(path, account.pw_uid, account.pw_gid)
