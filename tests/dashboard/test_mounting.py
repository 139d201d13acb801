"""The dashboard inside a FastAPI site, and behind a proxy."""

import re

import pytest
from fastapi import FastAPI
from starlette.testclient import TestClient

from queuety_pg.dashboard import create_dashboard
from tests.apps.dashboard import PREFIX, Visitor, finish


def site_with_dashboard(app, authorize=lambda request: True, **options):
    site = FastAPI(**options)
    site.mount(PREFIX, create_dashboard(app, authorize=authorize))
    return site


def behind_a_proxy(site, prefix):
    async def remove_prefix(scope, receive, send):
        assert scope["path"].startswith(prefix)
        await site(scope | {"path": scope["path"].removeprefix(prefix)}, receive, send)

    return remove_prefix


def test_authorize_sees_the_sites_own_state(app):
    def is_operator(request):
        return request.headers.get("user") in request.app.state.operators

    site = site_with_dashboard(app, is_operator)
    site.state.operators = {"ada"}
    for user, status in (("ada", 200), ("bob", 403)):
        assert TestClient(site).get(f"{PREFIX}/", headers={"user": user}).status_code == status


@pytest.mark.filterwarnings("ignore:The `root_path` parameter is deprecated")
def test_pages_files_and_actions_work_under_a_root_path(app, db):
    for root_path, removed in (("/api", "/api"), ("/api/", "/api"), ("/api", ""), ("/", "")):
        [buried] = finish(app, db, error=("Boom", "declined"))
        browser = TestClient(behind_a_proxy(site_with_dashboard(app, root_path=root_path), removed))
        home = root_path.rstrip("/") + PREFIX
        page = browser.get(f"{home}/jobs/{buried}").text
        links = re.findall(r'(?:href|src|action)="(/[^"]*)"', page)
        assert links and all(link.startswith(f"{home}/") for link in links)
        assert browser.get(f"{home}/static/frame.css").status_code == 200

        form = dict(re.findall(r'name="(token|back)" value="(.*?)"', page))
        response = browser.post(f"{home}/jobs/{buried}/retry", data=form)
        assert (response.status_code, response.url.path) == (200, f"{home}/jobs/{buried}")
        assert app.cancel(buried)


def test_a_proxy_that_rewrites_the_host_can_forward_the_original(app, db):
    [buried] = finish(app, db, error=("Boom", "declined"))
    visitor = Visitor(app)
    url, form = visitor.form(f"/jobs/{buried}", "Retry")

    def post(origin, **headers):
        return visitor.http.post(url, data=form, headers={"origin": origin, **headers})

    forwarded = {"x-forwarded-host": "queue.test:8080, inner.test"}
    assert "send it as X-Forwarded-Host" in post("http://queue.test:8080").text
    for origin in ("http://queue.test", "http://other.test:8080", "null"):
        assert post(origin, **forwarded).status_code == 403
    assert app.get(buried).status == "buried"
    assert post("http://queue.test:8080", **forwarded).status_code == 200
    assert app.get(buried).status == "pending"
