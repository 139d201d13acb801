"""The dashboard mounted in a site, and ways to give it something to show."""

import html
import re

from markupsafe import escape
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from queuety_pg.dashboard import create_dashboard
from tests.support.database import SqlWorker

PREFIX = "/admin/queue"


class Visitor:
    """Reads pages as text, and presses their buttons as a browser would."""

    def __init__(self, app, authorize=lambda request: True, **options):
        site = Starlette(
            routes=[Mount(PREFIX, create_dashboard(app, authorize=authorize, **options))]
        )
        self.http = TestClient(site)

    def get(self, path, **options):
        return self.http.get(PREFIX + path, **options)

    def html(self, path):
        response = self.get(path)
        assert response.status_code == 200, response.text
        return response.text

    def read(self, path):
        return text_of(self.html(path))

    def job_ids(self, path):
        return [int(found) for found in re.findall(r">#(\d+)</a>", self.html(path))]

    def follow(self, path, label):
        """The path that the page's link with this text or aria-label leads to."""
        label = re.escape(str(escape(label)))
        link = rf'href="{PREFIX}([^"]*)"(?:[^>]*>{label}<| aria-label="{label}")'
        found = re.search(link, self.html(path))
        return found and html.unescape(found[1])

    def question(self, path, label):
        """The path of the question that this link leads to, with its count."""
        found = self.follow(path, label)
        assert found, f"{path} has no button {label!r}"
        return self.follow(found, "Show the count") or found

    def form(self, path, label):
        """The form of a button, or that of the question which a link of this name leads to."""
        for url, body in _forms(self.html(path)):
            if f'aria-label="{label}"' in body or f">{label}</button>" in body:
                return url, _fields(body)
        [(url, body)] = _forms(self.html(self.question(path, label)))
        return url, _fields(body)

    def press(self, path, label):
        url, fields = self.form(path, label)
        response = self.http.post(url, data=fields)
        assert (response.status_code, response.url.raw_path.decode()) == (200, PREFIX + path)
        return text_of(response.text)


def _forms(page):
    found = re.findall(r'method="post" action="(.*?)"(.*?)</form>', page, re.S)
    return [(html.unescape(url), body) for url, body in found]


def _fields(form):
    found = re.findall(r'name="(\w+)" value="(.*?)"', form)
    return {name: html.unescape(value) for name, value in found}


def text_of(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


def finish(app, db, count=1, handler="charge", queue="default", error=None, **options):
    """Dispatches jobs and completes them, or with error=(type, message) buries them."""
    ids = app.batch([{"handler": handler, "queue": queue, "max_attempts": 1, **options}] * count)
    worker = SqlWorker(db, [handler], [queue], concurrency=count)
    while claimed := worker.claim(count):
        if error is None:
            worker.complete(*claimed)
            continue
        failure = {"type": error[0], "message": error[1], "traceback": f"Traceback of {error[1]}"}
        worker.exchange(
            reports=[
                {"id": id, "claim": worker.claims[id], "outcome": "failed", "error": failure}
                for id in claimed
            ]
        )
    db.execute("SELECT queuety.retire_worker(%s)", worker.id)
    return ids


def store_history(db, count, status, queue="default", error=None, minutes_ago=0):
    """Far more finished jobs than a test has the time to work."""
    db.execute(
        """WITH stored AS (
            INSERT INTO queuety.history (id, available_at, created_at, finished_at, priority,
                attempts, max_attempts, status, queue, handler, payload, last_error)
            SELECT nextval('queuety.job_id'), now(), now(), now() - %s * interval '1 min', 0, 1, 1,
                %s, %s, 'charge', to_jsonb(repeat('x', 400)), %s
            FROM generate_series(1, %s) RETURNING *)
        INSERT INTO queuety.failure
        SELECT id, finished_at, 1, last_error, '', '' FROM stored WHERE status = 'buried'""",
        *(minutes_ago, status, queue, error, count),
    )
