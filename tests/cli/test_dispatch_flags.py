"""What `dispatch` does with a deadline, and with a handler that the app does not have."""

APP = ("--app", "tests.apps.basic:app")


def test_the_expiry_flags(db, command):
    command("dispatch", "noop", "--expires-in", "10m")
    command("dispatch", "noop", "--expires-at", "2100-01-31T09:00:00+01:00")
    relative, fixed = db.rows("SELECT options FROM queuety.job ORDER BY id")
    assert relative.options["expires_in"] == 600
    assert fixed.options == {"expires_at": "2100-01-31T08:00:00.000000Z"}
    assert "time zone" in command("dispatch", "noop", "--expires-at", "2100-01-31", status=1)


def test_an_unknown_handler_is_dispatched_with_a_warning(db, cli):
    done = cli("dispatch", "ecko", *APP)
    assert "has no handler 'ecko'; did you mean 'echo'?" in done.stderr
    assert db.job(int(done.stdout)).handler == "ecko"
    assert not cli("dispatch", "echo", *APP).stderr and not cli("dispatch", "ecko").stderr


def test_a_file_gets_one_warning_for_each_name(db, cli, tmp_path):
    path = tmp_path / "jobs.jsonl"
    path.write_text("".join(f'{{"handler": "{name}"}}\n' for name in ["zzz", "echo", "yyy"] * 400))
    warnings = cli("dispatch", "--from", path, *APP).stderr.splitlines()
    assert [line.split("'")[1] for line in warnings] == ["yyy", "zzz"]
    assert db.count("pending") == 1200
