"""Only outages are called outages."""

import psycopg
import pytest

from queuety_pg import DatabaseUnavailable, QueuetyError
from queuety_pg.database.sqlstates import translate
from queuety_pg.errors import TransientError


@pytest.mark.parametrize(
    ("sqlstates", "kind", "words"),
    [
        ("08006 25006 53300 57P01 57P03", DatabaseUnavailable, "is unavailable"),
        ("40001 40P01 53100 55P03 57014 XX000", TransientError, "could not finish the call"),
        ("22003 23505 42P10 55000", QueuetyError, "refused the call"),
    ],
)
def test_an_error_is_called_what_it_is(sqlstates, kind, words):
    for sqlstate in sqlstates.split():
        error = translate(psycopg.errors.lookup(sqlstate)("the cause"))
        assert (type(error), str(error)) == (kind, f"the database {words}: the cause")
