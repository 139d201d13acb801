"""The migration in docs/alembic.md, run by Alembic with its own templates."""

import subprocess

import pytest
from alembic import command
from alembic.config import Config

from queuety_pg.database import schema
from tests.support.callers import sqlalchemy_url
from tests.support.database import Database
from tests.support.pages import blocks_of
from tests.support.processes import ROOT, run_module

AWKWARD = "100% :name %(name)s $install$ 'é' \\"
TASKS = f"""
from queuety_pg import Queuety

app = Queuety()
app.register("bill", print, queue="billing")
app.schedule("nightly", app.prepare("bill", {AWKWARD!r}), cron="0 3 * * *")
"""
NEXT_REVISION = """
import os, sqlalchemy
from alembic import op

revision, down_revision = "orders", "install_queuety"

def upgrade():
    op.create_table("orders", sqlalchemy.Column("id", sqlalchemy.Integer))
    assert not os.environ.get("BREAK")
"""


@pytest.fixture
def project(tmp_path, empty_dsn):
    def project(template, driver):
        settings = tmp_path / "alembic.ini"
        command.init(Config(settings), str(tmp_path / "migrations"), template)
        url = sqlalchemy_url(empty_dsn, driver).render_as_string().replace("%", "%%")
        placeholder = "driver://user:pass@localhost/dbname"
        settings.write_text(settings.read_text().replace(placeholder, url))
        (_, migration), *_ = blocks_of(ROOT / "docs/alembic.md")
        (tmp_path / "migrations/versions/install_queuety.py").write_text(migration)
        (tmp_path / "migrations/versions/orders.py").write_text(NEXT_REVISION)
        (tmp_path / "tasks.py").write_text(TASKS)
        return lambda *flags, **options: run_module(
            "alembic", "upgrade", "head", *flags, cwd=tmp_path, **options
        )

    return project


@pytest.fixture
def db(empty_dsn):
    database = Database(empty_dsn)
    with database.connection:
        yield database


def assert_installed(db):
    assert db.job(db.value("SELECT queuety_dispatch('bill')")).queue == "billing"
    assert db.value("SELECT job -> 'payload' FROM queuety.schedule") == AWKWARD
    assert db.value("SELECT count(*) FROM public.orders") == 0
    assert db.value("SELECT version_num FROM public.alembic_version") == "orders"


@pytest.mark.parametrize(
    ("template", "driver"), [("generic", "psycopg"), ("generic", "psycopg2"), ("async", "asyncpg")]
)
def test_the_migration_installs_the_queue(project, db, template, driver):
    project(template, driver)()
    assert_installed(db)


def test_it_is_rolled_back_with_a_later_revision(project, db):
    failed = project("generic", "psycopg2")(status=1, BREAK="1")
    assert "AssertionError" in failed.stderr
    assert db.value("SELECT to_regnamespace('queuety')") is None


def test_offline_mode_writes_a_script_that_does_the_same(project, db):
    script = project("generic", "psycopg2")("--sql").stdout
    assert db.value("SELECT to_regnamespace('queuety')") is None
    subprocess.run(["psql", "--set=ON_ERROR_STOP=1", db.dsn], input=script, text=True, check=True)
    assert_installed(db)


def test_an_upgrade_under_live_workers_is_warned_of_on_the_terminal(project, db):
    schema.migrate(db.dsn)
    db.execute("""UPDATE queuety.installation SET checksum = 'of an older release';
        SELECT queuety.register_worker('w', NULL, '{bill}', 1, '1 hour')""")
    assert "commit at once, or stop the workers" in project("generic", "psycopg2")().stderr
