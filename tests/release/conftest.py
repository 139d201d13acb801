import subprocess
import sys
import zipfile

import pytest
from psycopg.conninfo import conninfo_to_dict

from tests.support.database import Database, scratch_database
from tests.support.processes import ROOT
from tests.support.release import COMMIT, Release, is_in_history
from tests.support.waiting import PATIENCE


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """A folder with the wheel installed in it."""

    def run(*command):
        subprocess.run(command, check=True, timeout=5 * PATIENCE)

    folder = tmp_path_factory.mktemp("wheel")
    # By way of the source distribution, so that both are shown to be whole.
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)
    [wheel] = folder.glob("*.whl")
    shipped = {name for name in zipfile.ZipFile(wheel).namelist() if name.endswith(".sql")}
    assert shipped == {f"queuety_pg/{p.relative_to(ROOT)}" for p in (ROOT / "sql").rglob("*.sql")}
    site = folder / "site"
    run(sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", site, wheel)
    return site


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    if not is_in_history():
        pytest.skip(
            f"these tests install commit {COMMIT}, which this checkout lacks; use a full clone, or"
            " run `git fetch --unshallow`"
        )
    release = Release(tmp_path_factory.mktemp("release"))
    release.install()
    assert release.command("--version").split()[-1] == "0.1.0"
    return release


@pytest.fixture(scope="session")
def old_template(release, server_dsn):
    with scratch_database(server_dsn) as dsn:
        output = release.command("migrate", "--app", "tests.release.app:app", "--dsn", dsn)
        assert "version 1." in output
        yield conninfo_to_dict(dsn)["dbname"]


@pytest.fixture
def old_dsn(server_dsn, old_template, dsn, journal, monkeypatch):
    """A database that the release installed. It replaces `dsn` as QUEUETY_DSN."""
    with scratch_database(server_dsn, old_template) as old_dsn:
        monkeypatch.setenv("QUEUETY_DSN", old_dsn)
        yield old_dsn


@pytest.fixture
def old_db(old_dsn):
    database = Database(old_dsn)
    with database.connection:
        yield database
