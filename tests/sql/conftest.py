from contextlib import closing

import psycopg
import pytest

from tests.support.database import Database


@pytest.fixture
def user(dsn):
    """A connection whose transactions stay open until the test ends them."""
    with closing(psycopg.connect(dsn)) as connection:
        yield connection


@pytest.fixture
def impatient_db(dsn):
    """As `db`, but any wait for a lock is an error."""
    database = Database(dsn)
    with database.connection:
        database.execute("SET lock_timeout = '1 ms'")
        yield database
