"""The queues under test: how each is installed and run, and where it keeps unfinished jobs."""

import compileall
import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import metadata
from pathlib import Path

import queuety_pg
from tests.support.release import COMMIT, Release

ROOT = Path(__file__).resolve().parent.parent
SCRATCH = ROOT / ".bench"
PEER_ENVIRONMENT = SCRATCH / "python"
PEER_PYTHON = str(PEER_ENVIRONMENT / "bin" / "python")
NODE_MODULES = SCRATCH / "node" / "node_modules"

PYTHON_PEERS = [
    "absurd-sdk==0.5.*",
    "absurdctl==0.5.*",
    "dbos==3.9.*",
    "pgqueuer[asyncpg]==1.6.*",
    "procrastinate==3.10.*",
    "psycopg[binary]",
    "uvloop",
]
NODE_PEERS = ["graphile-worker@0.17"]

Command = tuple[str, ...]


@dataclass(frozen=True)
class Contender:
    name: str
    title: str
    fetch: Callable[[], str]  # Installs the library, and returns its version.
    driver: Command
    install: Command
    work: Command
    unfinished: str = ""  # For drains: a query for the ids of the jobs that have not finished.
    share: float = 1  # A slow contender gets a part of the jobs, to keep the run short.


@cache
def install_python_peers() -> None:
    if not Path(PEER_PYTHON).exists():
        subprocess.run([sys.executable, "-m", "venv", PEER_ENVIRONMENT], check=True)
    pip = [PEER_PYTHON, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "install", *PYTHON_PEERS], check=True)


def fetch_python_peer(package: str) -> str:
    install_python_peers()
    script = "import importlib.metadata, sys; print(importlib.metadata.version(sys.argv[1]))"
    return subprocess.check_output([PEER_PYTHON, "-c", script, package], text=True).strip()


@cache
def fetch_graphile() -> str:
    npm = ["npm", "install", "--loglevel=error", "--no-audit", "--no-fund"]
    subprocess.check_output([*npm, "--prefix", str(NODE_MODULES.parent), *NODE_PEERS])
    return str(json.loads((NODE_MODULES / "graphile-worker/package.json").read_text())["version"])


def fetch_queuety() -> str:
    # pip compiles what it installs, but not an editable install, and start-up is measured too.
    compileall.compile_dir(Path(queuety_pg.__file__).parent, quiet=1)
    return metadata.version("queuety-pg")


_cli = str(Path(sys.executable).with_name("queuety-pg"))
_app = ("--app", "benchmarks.drivers.queuety_driver:app")
QUEUETY = Contender(
    name="queuety",
    title="queuety-pg",
    fetch=fetch_queuety,
    driver=(sys.executable, "-m", "benchmarks.drivers.queuety_driver"),
    install=(_cli, "migrate", *_app),
    work=(_cli, "work", *_app),
    unfinished="SELECT id FROM queuety.job",
)

_steps_app = ("--app", "benchmarks.drivers.queuety_steps_driver:app")
QUEUETY_STEPS = replace(
    QUEUETY, install=(_cli, "migrate", *_steps_app), work=(_cli, "work", *_steps_app)
)


def earlier_version(name: str, title: str, commit: str) -> Contender:
    """queuety-pg as it was at a commit, running this checkout's driver."""
    release = Release(SCRATCH / name, commit)

    def fetch() -> str:
        release.install()
        return f"{release.command('--version').split()[-1]} at {commit}"

    # PYTHONSAFEPATH keeps Python from finding this checkout's package first, in the current folder.
    variables = map("=".join, release.environment.items())
    python = ("env", "PYTHONSAFEPATH=1", *variables, sys.executable)
    return replace(
        QUEUETY,
        name=name,
        title=title,
        fetch=fetch,
        driver=(*python, *QUEUETY.driver[1:]),
        install=(*python, "-m", "queuety_pg", *QUEUETY.install[1:]),
        work=(*python, "-m", "queuety_pg", *QUEUETY.work[1:]),
    )


RELEASE = earlier_version("release", "queuety-pg 0.1.0", COMMIT)
BEFORE_STEPS = earlier_version("before-steps", "queuety-pg before steps", "de04927")

_pgqueuer = (PEER_PYTHON, "-m", "benchmarks.drivers.pgqueuer_driver")
PGQUEUER = Contender(
    name="pgqueuer",
    title="PgQueuer, tuned",
    fetch=partial(fetch_python_peer, "pgqueuer"),
    driver=_pgqueuer,
    install=(*_pgqueuer, "install"),
    work=(*_pgqueuer, "work"),
    unfinished="SELECT id FROM pgqueuer",
)

_graphile = ("node", "benchmarks/drivers/graphile_driver.cjs")
GRAPHILE_TUNED = Contender(
    name="graphile-tuned",
    title="Graphile Worker, localQueue 500",
    fetch=fetch_graphile,
    driver=_graphile,
    install=(*_graphile, "install"),
    work=(*_graphile, "work", "500"),
    unfinished="SELECT id FROM graphile_worker._private_jobs",
)
# Faster still on no-op jobs, at the price of locking thousands that other workers cannot take.
GRAPHILE_DEEP = replace(
    GRAPHILE_TUNED,
    name="graphile-deep",
    title="Graphile Worker, localQueue 5,000",
    work=(*_graphile, "work", "5000"),
)
GRAPHILE = replace(
    GRAPHILE_TUNED,
    name="graphile",
    title="Graphile Worker, unbatched",
    work=(*_graphile, "work"),
    share=0.05,
)

_procrastinate = (PEER_PYTHON, "-m", "benchmarks.drivers.procrastinate_driver")
PROCRASTINATE = Contender(
    name="procrastinate",
    title="Procrastinate",
    fetch=partial(fetch_python_peer, "procrastinate"),
    driver=_procrastinate,
    install=(*_procrastinate, "install"),
    work=(*_procrastinate, "work"),
    unfinished="SELECT id FROM procrastinate_jobs WHERE status IN ('todo', 'doing')",
    share=0.01,
)

_dbos = (PEER_PYTHON, "-m", "benchmarks.drivers.dbos_driver")
DBOS = Contender(
    name="dbos",
    title="DBOS",
    fetch=partial(fetch_python_peer, "dbos"),
    driver=_dbos,
    install=(*_dbos, "install"),
    work=(*_dbos, "work"),
    share=0.2,
)

_absurd = (PEER_PYTHON, "-m", "benchmarks.drivers.absurd_driver")
ABSURD = Contender(
    name="absurd",
    title="Absurd",
    fetch=partial(fetch_python_peer, "absurd-sdk"),
    driver=_absurd,
    install=(*_absurd, "install"),
    work=(*_absurd, "work"),
    share=0.2,
)

PEERS = [PGQUEUER, GRAPHILE_TUNED, GRAPHILE_DEEP, GRAPHILE, PROCRASTINATE]
CONTENDERS = [QUEUETY, RELEASE, BEFORE_STEPS, *PEERS, DBOS, ABSURD]
