"""`queuety-pg dispatch --from`."""

import json
import os
import pty
import subprocess

import pytest

from tests.support.processes import COMMAND

LINES = ['{"handler": "a", "payload": {"name": "Zoë\u2028"}}', '{"handler": "b", "delay": 5}']


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(LINES),
        "\ufeff" + "\r\n".join(LINES) + "\r\n",
        "\r".join(LINES),
        "\n \n" + "  \n\t\n".join(LINES) + "\n\n",
    ],
    ids=["clean", "bom-crlf", "cr", "blank-lines"],
)
def test_a_file_as_people_save_it(app, command, tmp_path, text):
    (path := tmp_path / "jobs.jsonl").write_bytes(text.encode())
    jobs = map(app.get, json.loads(command("dispatch", "--from", path, "--json"))["ids"])
    assert [(job.handler, job.payload) for job in jobs] == [("a", {"name": "Zoë\u2028"}), ("b", {})]


def test_whole_numbers_as_a_data_frame_exports_them(db, command):
    line = '{"handler": "a", "priority": 2.0, "max_attempts": 7.0, "queue": null}'
    command("dispatch", "--from", "-", input=line)
    assert db.rows("SELECT priority, max_attempts, queue FROM queuety_jobs") == [(2, 7, "default")]


def test_standard_input_and_flags_as_defaults(db, command):
    lines = '{"handler": "a"}\n{"handler": "b", "queue": "own"}\n'
    assert command("dispatch", "--from", "-", "--queue", "q", input=lines) == "Dispatched 2 jobs.\n"
    assert db.rows("SELECT queue FROM queuety_jobs ORDER BY id") == [("q",), ("own",)]


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (b'{"handler": "a",}', "JSON is malformed"),
        (b"[", "each line must be one whole JSON object"),
        (b'{"handler": "a", "priority": 1.5}', "priority must be a whole number"),
        (b'{"handler": "a", "after": 9007199254740993.0}', "after must be a whole number"),
        (b'["a"]', "must be an object"),
        (b'{"handler": "a", "priority": 9}', "priority must be"),
        (b'{"handler": "a", "payload": "\\u0000"}', "NUL"),
        (b'{"handler": "caf\xe9"}', "not UTF-8"),
        (b'{"handler": "a", "after": [999999]}', "job 999999, which is unknown"),
    ],
)
def test_a_bad_line_is_named_and_nothing_is_dispatched(db, command, line, problem):
    lines = b'{"handler": "good"}\n\n' * 1200 + line + b'\n{"handler": "good"}\n'
    message = command("dispatch", "--from", "-", input=lines, status=1)
    assert "line 2401: " in message and problem in message
    assert db.count("pending") == 0


def test_a_terminal_sees_progress(dsn):
    screen, terminal = pty.openpty()
    lines = b'{"handler": "a"}\n' * 2000
    subprocess.run([*COMMAND, "dispatch", "--from", "-"], input=lines, stderr=terminal, check=True)
    shown = os.read(screen, 10_000)
    os.close(screen)
    os.close(terminal)
    assert b"Dispatching" in shown and b"1000" in shown
