"""Each count on the overview, Limits and Batches leads to just the jobs that it counts."""

import html
import re

from psycopg.types.json import Jsonb

from tests.apps.dashboard import PREFIX, Visitor, finish, text_of
from tests.support.database import SqlWorker


def test_counts_lead_to_their_jobs(app, db):
    finish(app, db, 2, queue="a & b", error=("Error", "x"))
    finish(app, db, 3, queue="a & b", error=("TimeoutError", "x"))
    app.dispatch("send", queue="a & b", delay=600)
    app.batch([{"handler": "send", "concurrency_group": "g ", "concurrency_limit": 2}] * 5)
    app.dispatch("send", concurrency_group="g", concurrency_limit=2)
    worker = SqlWorker(db, ["send"])
    assert len(worker.claim(9)) == 3
    members = [{"handler": "send", "max_attempts": 1}] * 10
    app.create_batch(members, name="mailing").dispatch()
    buried, _, _, *completed = worker.claim(7)
    worker.complete(*completed)
    worker.fail(buried)
    app.create_batch(members).dispatch()
    app.cancel_batch(2)

    visitor = Visitor(app)
    counts = {
        (html.unescape(path), int(count[0]))
        for page in ("/", "/limits", "/batches")
        for path, label in re.findall(
            rf'href="{PREFIX}(/jobs\?[^"]*)"[^>]*>(.*?)</a>', visitor.html(page), re.S
        )
        if (count := re.match(r"\d+(?=$| (?!m?s\b))", text_of(label)))
    }
    assert len(counts) > 25
    for path, count in counts:
        assert len(visitor.job_ids(path)) == count, path


def waiting_behind_links(visitor):
    """By each limit's label and name, the jobs that its count of waiting ones leads to."""
    found = {}
    for item in re.findall(r'<li id="limit-[^>]*>(.*?)</li>', visitor.html("/limits"), re.S):
        if count := re.search(rf'href="{PREFIX}([^"]*)">(\d+) waiting', item):
            ids = visitor.job_ids(html.unescape(count[1]))
            assert len(ids) == int(count[2])
            found[re.match(r"[\w ]+?(?=,| ·)", text_of(item))[0]] = set(ids)
    return found


def test_each_kind_of_limit_leads_to_just_the_jobs_under_it(app, db):
    rate = {"rate_limit": 5, "rate_window": 60}
    published = {"paced": rate, "keyed": rate | {"rate_key": "api", "concurrency_group": "g"}}
    db.execute("SELECT queuety.publish(%s)", Jsonb(published))
    app.set_rate_limit((1, 3600), handler="ok")
    app.set_rate_limit((1, 3600), handler="keyed")
    app.set_concurrency_limit(1, group="g")
    app.set_budget(5, group="g")
    app.set_budget(5, queue="mail")
    own = {"rate_key": "own", "rate_limit": (9, 60)}
    plain, paced, keyed = (app.dispatch(handler) for handler in ("ok", "paced", "keyed"))
    with_keys = {app.dispatch(handler, **own) for handler in ("ok", "paced")}
    elsewhere = app.dispatch("keyed", concurrency_group="other", **own)
    limited = app.dispatch("mixed", rate_limit=(2, 60))
    unlimited = app.dispatch("mixed", queue="mail", concurrency_group="g")
    app.dispatch("ok", delay=600)

    visitor = Visitor(app)
    assert waiting_behind_links(visitor) == {
        "ok Handler rate": {plain},
        "paced Handler rate": {paced},
        "mixed Handler rate": {limited},
        "api Rate": {keyed},
        "own Rate": {*with_keys, elsewhere},
        "g Concurrency": {keyed, unlimited},
        "g Group budget": {keyed, unlimited},
        "other Group without a limit": {elsewhere},
        "mail Queue budget": {unlimited},
    }
    assert visitor.job_ids("/jobs?rate_handler=keyed") == []


def test_the_use_of_a_window_is_no_link_to_all_jobs_that_ever_had_its_key(app, db):
    app.set_rate_limit((7, 60), key="api")
    assert "<span>0 of 7</span>" in Visitor(app).html("/limits")
