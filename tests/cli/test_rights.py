"""The on-call commands need no more than the grants that are meant for them."""

import pytest

from tests.support.roles import sites


@pytest.fixture
def site(server_dsn, command):
    with sites(server_dsn, "owner", "reader", "operator") as new_site:
        site = new_site()
        command("migrate", "--dsn", site.dsn())
        for kind in ("reader", "operator"):
            command("grant", site.roles[kind], "--as", kind, "--dsn", site.dsn())
        yield site


def test_a_reader_can_look_and_an_operator_can_repair_under_its_own_name(site, command):
    reader, operator = (["--dsn", site.dsn(kind)] for kind in ("reader", "operator"))
    first, second, _ = (int(command("dispatch", "h", "--delay", 60, *operator)) for _ in range(3))
    for name in ("backlog", "failures", "buried", "limits", "batches"):
        command(name, *reader)
    assert "found 3 jobs" in command("list", "--state", "delayed", *reader)
    assert "queuety-pg grant" in command("skip", "--handler", "h", "--yes", *reader, status=1)

    command("edit", first, "--payload", "[1]", *operator)
    command("run-now", first, second, *operator)
    command("skip", first, *operator)
    command("rerun", first, *operator)
    assert "Discarded 3 jobs" in command("discard", "--handler", "h", "--yes", *operator)
    assert command("inspect", first, *reader).count(f" by {site.roles['operator']}") == 4
