import re
import secrets
import socket
import subprocess
import sys

import httpx
import pytest
from psycopg.conninfo import make_conninfo
from starlette.responses import RedirectResponse

from queuety_pg import InvalidInput, Queuety
from queuety_pg.dashboard import create_dashboard
from tests.apps.dashboard import PREFIX, Visitor, finish

PAGES = [
    "/",
    "/jobs",
    "/jobs/1",
    "/jobs?status=buried&error=Boom",
    "/buried",
    "/limits",
    "/schedules",
    "/batches",
]
# Every route that takes more than a GET, so that a new action is tested whoever adds it.
ACTIONS = [
    re.sub(r"{\w+}", "1", route.path)
    for route in create_dashboard(Queuety(), authorize=bool).routes
    if getattr(route, "methods", set()) - {"GET", "HEAD"}
]


@pytest.fixture
def buried(app, db):
    return finish(app, db, error=("Boom", "declined"))[0]


def test_mounting_needs_a_callback():
    with Queuety() as app:
        with pytest.raises(TypeError, match="authorize"):
            create_dashboard(app)
        with pytest.raises(InvalidInput, match="authorize must be a function"):
            create_dashboard(app, authorize=True)


def test_the_callback_decides_on_every_request(app, buried):
    def is_staff(request):
        return request.headers.get("role") == "staff"

    async def is_staff_async(request):
        return is_staff(request)

    for authorize in (is_staff, is_staff_async, lambda request: is_staff_async(request)):
        visitor = Visitor(app, authorize)
        for path in [*PAGES, "/static/frame.css", "/absent"]:
            assert visitor.get(path).text == "You may not use this dashboard."
        visitor.http.headers["role"] = "staff"
        url, form = visitor.form("/buried", "Retry all")
        assert visitor.http.post(url, data=form, headers={"role": "guest"}).status_code == 403
    assert app.get(buried).status == "buried"

    visitor = Visitor(app, lambda request: RedirectResponse("/login"))
    assert visitor.get("/", follow_redirects=False).headers["location"] == "/login"


def test_an_action_must_come_from_the_dashboards_own_page(app, buried):
    visitor = Visitor(app)
    url, form = visitor.form(f"/jobs/{buried}", "Retry")
    assert visitor.http.get(url).status_code == 405
    for headers in [
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site"},
        {"origin": "http://testserver:81"},
        {"origin": "null"},
    ]:
        assert visitor.http.post(url, data=form, headers=headers).status_code == 403
    assert visitor.http.post(url, data={"token": "é" * 32}).status_code == 403
    assert Visitor(app).http.post(url, data=form).status_code == 403
    assert visitor.http.post(url, data=form | {"back": "x" * 20_000}).status_code == 413
    assert app.get(buried).status == "buried"

    form["back"] = "//elsewhere.invalid/"
    headers = {"origin": "http://testserver"}
    response = visitor.http.post(url, data=form, headers=headers, follow_redirects=False)
    assert response.headers["location"] == f"{PREFIX}/"
    assert app.get(buried).status == "pending"


def test_read_only_offers_no_action(app, buried):
    reader = Visitor(app, read_only=True)
    for path in PAGES:
        assert 'method="post"' not in reader.html(path)


def test_every_action_is_refused_if_read_only_without_its_token_or_from_another_origin(app, buried):
    assert {"/jobs/1/retry", "/jobs/1/signal", "/buried/retry", "/queues/pause"} <= set(ACTIONS)
    operator, reader = Visitor(app), Visitor(app, read_only=True)
    _, form = operator.form("/", "Pause")
    reader.http.cookies = operator.http.cookies
    for action in ACTIONS:
        for visitor, data, headers, cause in [
            (reader, form, {}, "is read-only"),
            (operator, {}, {}, "token is missing"),
            (operator, {"token": "0" * 32}, {}, "token is missing"),
            (operator, form, {"origin": "http://other.test"}, "came from another site"),
            (operator, form, {"sec-fetch-site": "cross-site"}, "came from another site"),
        ]:
            response = visitor.http.post(PREFIX + action, data=data, headers=headers)
            assert (response.status_code, cause in response.text) == (403, True), (action, cause)
        operator.get(action)
    assert app.get(buried).status == "buried"


@pytest.mark.parametrize(
    ("kind", "outcome"), [("reader", "permission denied"), ("operator", "Retried 1 job.")]
)
def test_a_granted_role_sees_every_page_and_only_an_operator_acts(dsn, db, buried, kind, outcome):
    role = f"dashboard_{secrets.token_hex(4)}"
    db.execute(f"CREATE ROLE {role}")
    try:
        db.execute("SELECT queuety.grant_role(%s, %s)", role, kind)
        with Queuety(make_conninfo(dsn, options=f"-c role={role}")) as app:
            visitor = Visitor(app)
            for path in PAGES:
                visitor.html(path)
            assert outcome in visitor.press("/buried", "Retry all")
    finally:
        db.execute(f"DROP OWNED BY {role}; DROP ROLE {role}")


@pytest.fixture
def serve(start_worker):
    def serve(*flags, **environment):
        server = start_worker("basic", "--port", 0, *flags, command="dashboard", **environment)
        server.wait_for_log("The dashboard is at")
        address = re.search(r"http://127\.0\.0\.1:\d+", server.log)[0]
        return lambda **options: httpx.get(address, trust_env=False, **options)

    return serve


def test_the_command_listens_on_loopback_and_checks_the_host_header(serve):
    get = serve("--allow-host", "Queue.Test", "--read-only")
    assert "read-only" in get().text
    for host in ["localhost:1", "[::1]:8484", "queue.test:443"]:
        assert get(headers={"host": host}).status_code == 200
    for host in ["other.test", "localhost.other.test", "127.0.0.1.other.test", "192.0.2.1", ""]:
        assert get(headers={"host": host}).status_code == 400


def test_a_password_is_asked_of_everyone(serve):
    get = serve(QUEUETY_DASHBOARD_PASSWORD="sé:same")
    assert get().headers["www-authenticate"].startswith("Basic")
    assert get(auth=("ada", "wrong")).status_code == 401
    assert get(headers={"authorization": "Basic a"}).status_code == 401
    assert get(auth=("ada", "sé:same"), headers={"host": "192.0.2.1"}).status_code == 200
    assert get(auth=("ada", "sé:same"), headers={"host": "other.test"}).status_code == 400


def test_the_command_says_why_it_cannot_start(cli):
    # The port is taken throughout, so nothing listens beyond loopback even if the guard is broken.
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command = ["dashboard", "--port", taken.getsockname()[1]]
        assert "needs a password" in cli(*command, "--host", "0.0.0.0", status=2).stderr
        assert "cannot listen on 127.0.0.1" in cli(*command, status=1).stderr


def test_without_the_extra_the_command_names_it():
    script = "import sys; sys.modules['starlette'] = None; from queuety_pg.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", script, "dashboard"], capture_output=True, text=True
    )
    assert done.returncode == 1
    assert done.stderr.startswith("Error: the dashboard needs")
    assert "queuety-pg[dashboard]" in done.stderr
