"""Which jobs a filter finds, and what a list says of them."""

import json

import psycopg
import pytest
from psycopg.types.json import Jsonb

from queuety_pg.database import schema
from tests.sql.test_damaged_data import ascii_dsn  # noqa: F401
from tests.support.database import Database, SqlWorker


def dispatch(db, payload=None, handler="noop", **options):
    item = {"handler": handler, "payload": {} if payload is None else payload, **options}
    return db.value("SELECT (queuety_dispatch_many(%s))[1]", Jsonb([item]))


def page(db, before=None, most=50, **filter):
    query = "SELECT queuety.find_jobs(%s::jsonb, %s, %s)"
    return db.value(query, json.dumps(filter, ensure_ascii=False), before, most)


def pages(db, most=50, **filter):
    found = [page(db, None, most, **filter)]
    while found[-1]["next"] is not None:
        found.append(page(db, found[-1]["next"], most, **filter))
    return found


def find(db, most=50, **filter):
    return [job["id"] for piece in pages(db, most, **filter) for job in piece["jobs"]]


def test_each_key_of_a_filter_finds_its_jobs(db):
    settings = {"concurrency_group": "g", "rate_key": "k", "rate_limit": 9, "rate_window": 1}
    db.execute("SELECT queuety.publish(%s)", Jsonb({"limited": settings}))
    worker = SqlWorker(db, ["noop"])
    done, buried, running = (dispatch(db, {"order": n}, max_attempts=1) for n in range(3))
    worker.claim(3)
    worker.complete(done)
    worker.fail(buried, "No such Order")
    child = dispatch(db, after=buried)
    late = dispatch(db, queue="mail", delay=60)
    first, second = dispatch(db, order_key="a"), dispatch(db, order_key="a")
    inherits = dispatch(db, handler="limited")
    overrides = dispatch(db, handler="limited", concurrency_group="h", rate_key="l")
    names = dispatch(db, concurrency_group="g", rate_key="k")
    batch = db.value("""SELECT queuety_create_batch('[{"handler": "member"}]')""")
    member = names + 1

    for filter, expected in [
        ({}, range(done, member + 1)),
        ({"status": "completed"}, [done]),
        ({"status": "buried"}, [buried]),
        ({"status": "buried", "queue": "mail"}, []),
        ({"status": "processing"}, [running]),
        ({"status": ["processing", "buried"]}, [buried, running]),
        ({"status": ["completed", "processing"]}, [done, running]),
        ({"status": []}, []),
        ({"queue": "mail"}, [late]),
        ({"handler": "limited"}, [inherits, overrides]),
        ({"payload": {"order": 1}}, [buried]),
        ({"search": "ORDER"}, [done, buried, running]),
        ({"search": "such order"}, [buried]),
        ({"error": "order"}, [buried]),
        ({"error_is": "ValueError"}, [buried]),
        ({"error_is": "ValueError: No such Order"}, [buried]),
        ({"error_is": "Error"}, []),
        ({"failed": True}, [buried]),
        ({"failed": False, "search": "order"}, [done, running]),
        ({"batch_id": batch}, [member]),
        ({"batch_id": batch + 1}, []),
        ({"group": "g"}, [inherits, names]),
        ({"rate_key": "k"}, [inherits, names]),
        ({"group": "h", "rate_key": "l"}, [overrides]),
        ({"order_key": "a"}, [first, second]),
        ({"order_key": "a", "status": "pending"}, [first, second]),
        ({"order_key": "a", "state": "due"}, [first]),
        ({"state": "blocked"}, [child, second]),
        ({"state": "delayed"}, [late]),
        ({"state": "due", "status": "buried"}, []),
    ]:
        assert find(db, **filter) == find(db, 1, **filter) == sorted(expected)[::-1], filter


def test_search_text_is_literal_and_ignores_case(db):
    texts = ["100%", "a_b", "C:\\temp", 'say "hi"', "it's", "two\nlines", "Éloïse (é.*)", "ΟΔΟΣ 🙂"]
    ids = [dispatch(db, {"text": f"<{text}>"}) for text in texts]
    dispatch(db, {"text": "1000 axb C:temp say hi its two lines Eloise éé"})
    for id, text in zip(ids, texts, strict=True):
        for typed in (text, text.upper(), text.lower()):
            assert find(db, search=typed) == [id], typed
    assert find(db, search='"text": "<100') == [ids[0]]
    assert find(db, search="%") == [ids[0]]
    assert find(db, search="(é.*") == [ids[6]]


def test_an_error_is_searched_as_it_is_however_long(db):
    worker = SqlWorker(db, ["noop"])
    ids = dispatch(db), dispatch(db)
    for id, padding in zip(worker.claim(2), ("", "x" * 5000), strict=True):
        worker.fail(id, f'{padding} "Ärger"\n100%')
    for key in ("search", "error"):
        assert find(db, **{key: '"äRGER"\n100%'}) == find(db, **{key: "100%"}) == [*ids][::-1]
        assert find(db, **{key: "1_0"}) == []


def test_a_transaction_finds_its_own_replacements(db):
    id = dispatch(db, 0, unique_key="k")
    with db.connection.transaction():
        for payload in (1, 2, 3):
            dispatch(db, payload, unique_key="k", replace=True)
        assert (find(db, payload=3), find(db, payload=1)) == ([id], [])


def test_a_database_that_stores_bytes_is_searched_and_cuts_no_character(ascii_dsn):  # noqa: F811
    schema.migrate(ascii_dsn)
    db = Database(ascii_dsn)
    with db.connection:
        add = "SELECT queuety_dispatch('noop', to_jsonb(%s::text))"
        ids = [db.value(add, "é" * count + " Café") for count in (100, 10_000)]
        db.execute(r"SELECT queuety_dispatch('h', to_jsonb(convert_from('\xe9', 'SQL_ASCII')))")
        assert find(db, search="CAFé") == ids[::-1]
        starts = [job["payload_start"] for job in page(db)["jobs"]]
        assert starts == ['"?"', *['"' + "é" * 59 + "…"] * 2]


@pytest.mark.parametrize(
    ("filter", "message"),
    [
        ([], "must be a JSON object"),
        ({"hander": "x"}, 'unknown filter "hander"'),
        ({"queue": None}, "queue must be text"),
        ({"status": ["buried", "dead"]}, "status must be pending, "),
        ({"state": "late"}, "state must be due, "),
        ({"search": ""}, "search must be text of 1 to 1000"),
        ({"batch_id": "7"}, "batch_id must be the id of a batch"),
        ({"failed": 1}, "failed must be true or false"),
    ],
)
def test_a_wrong_filter_is_refused(db, filter, message):
    with pytest.raises(psycopg.Error, match=message) as caught:
        db.value("SELECT queuety.find_jobs(%s)", Jsonb(filter))
    assert caught.value.sqlstate == "QP001"


def test_a_summary_has_the_start_of_the_payload(db):
    payloads = [
        {"a": 1},
        "é" * 50_000,
        list(range(50_000)),
        {"a": [], "bb": {"rows": [{"n": n} for n in range(5000)]}},
        {f"key {n}": None for n in range(5000)},
        {"k" * 20_000: 1},
    ]
    for payload in payloads:
        id = dispatch(db, payload)
        text = db.value("SELECT payload::text FROM queuety_jobs WHERE id = %s", id)
        [job] = page(db, most=1)["jobs"]
        assert job["payload_start"] == (text if len(text) <= 120 else text[:120] + "…")
    records = db.value("SELECT queuety.find_job_records('{}')")
    assert [job["payload"] for job in records["jobs"]] == payloads[::-1]
