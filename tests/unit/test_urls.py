"""Database URLs, as other libraries and hosts write them."""

import pytest
from psycopg.conninfo import conninfo_to_dict

from queuety_pg import InvalidInput
from queuety_pg.values.settings import connection_string

BASE = {"user": "u", "password": "p", "host": "h", "dbname": "d"}


def parameters(url):
    given = conninfo_to_dict(connection_string(url, "test"))
    ours = ("fallback_application_name", "client_encoding", "connect_timeout")
    return {name: value for name, value in given.items() if name not in ours}


@pytest.mark.parametrize(
    ("url", "changes"),
    [
        ("postgresql+asyncpg://u:p@h/d?ssl=require", {"sslmode": "require"}),
        ("postgresql+asyncpg://u:p@h/d?ssl=verify-full", {"sslmode": "verify-full"}),
        ("postgresql+asyncpg://u:p@h/d?ssl=False", {"sslmode": "disable"}),
        ("postgresql+asyncpg://u:p@h/d?prepared_statement_cache_size=0", {}),
        ("postgresql+asyncpg://u:p@h/?database=d", {}),
        ("postgresql+psycopg://u:a/b#c?% é@h/d", {"password": "a/b#c?% é"}),
        ("postgresql+psycopg://u:p@h/d?options=-c+a%3Db+-c+c=d", {"options": "-c a=b -c c=d"}),
        ("postgresql+psycopg://u:p@/d?host=a:1&host=b:2", {"host": "a,b", "port": "1,2"}),
        ("postgresql+psycopg2://u:p@/d?host=/cloudsql/a:b:c", {"host": "/cloudsql/a:b:c"}),
        ("postgis://u:p@h/d?conn_max_age=600&currentSchema=shop", {}),
        ("psql://u:p@h/d?sslmode=require", {"sslmode": "require"}),
        ("postgresql://u:p@h/d?schema=public&connection_limit=1&pgbouncer=true", {}),
        ("postgres://u.ref:p@h/d?supa=base-pooler.x", {"user": "u.ref"}),
        ("postgresql://u:a%40b+c@h/d?ssl=true", {"password": "a@b+c", "sslmode": "require"}),
        ("postgresql://u:p@[::1]:1,h:2/d", {"host": "::1,h", "port": "1,2"}),
        ("postgresql://u:p@/d?host=::1&port=1", {"host": "::1", "port": "1"}),
        (
            "postgresql://u:p@%2Ftmp/d?options=-c%20a%3DUTC+3",
            {"host": "/tmp", "options": "-c a=UTC+3"},
        ),
        ("postgresql://h/d?user=u@tenant&password=p", {"user": "u@tenant"}),
    ],
)
def test_it_is_understood(url, changes):
    assert parameters(url) == BASE | changes


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("postgresql://u:secret@h/d?colour=red", "the parameter 'colour'"),
        ("postgresql://u:secret@h/d?sslaccept=strict", "'sslaccept'.*use sslmode=verify-full"),
        ("postgresql://u:1/?secret=x@h/d", "percent-encoded"),
        ("postgresql://u:x/secret@h/d", "percent-encoded"),
        ("postgresql://u:x@secret@h/d", "percent-encoded"),
        ("postgresql://u:x@y?secret=z@h/d", "percent-encoded"),
        ("mysql://u:secret@h/d", "malformed"),
    ],
)
def test_or_the_error_names_the_cause_and_not_the_password(url, message):
    with pytest.raises(InvalidInput, match=message) as refusal:
        parameters(url)
    assert "secret" not in str(refusal.value)
