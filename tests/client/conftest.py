import pytest


def rows_in(db):
    tables = db.rows("SELECT schemaname, tablename FROM pg_tables WHERE tableowner = current_user")
    names = [f"{schema}.{name}" for schema, name in tables if schema in ("queuety", "public")]
    counts = ", ".join(f"('{name}', (SELECT count(*) FROM {name}))" for name in names)
    return dict(db.rows(f"VALUES {counts}"))


@pytest.fixture
def untouched(db):
    db.execute("CREATE TABLE note (text text UNIQUE)")
    before = rows_in(db)
    yield
    assert rows_in(db) == before
