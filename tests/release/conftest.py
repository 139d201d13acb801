import pytest

from tests.support.database import Database
from tests.support.release import COMMIT, Release, is_in_history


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


@pytest.fixture
def old_dsn(release, dsn, empty_dsn, journal, monkeypatch):
    """A database that the release installed. It replaces `dsn` as QUEUETY_DSN."""
    monkeypatch.setenv("QUEUETY_DSN", empty_dsn)
    assert "version 1." in release.command("migrate", "--app", "tests.release.app:app")
    return empty_dsn


@pytest.fixture
def old_db(old_dsn):
    database = Database(old_dsn)
    with database.connection:
        yield database
