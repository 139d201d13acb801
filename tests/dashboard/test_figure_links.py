"""Each count on the overview, Limits and Batches leads to just the jobs that it counts."""

import html
import re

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
