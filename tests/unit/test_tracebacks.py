"""Tracebacks that are put together from remembered stacks read as the standard library's do."""

import json
import traceback

import pytest

from queuety_pg.running.failures import describe


def fail(kind, message):
    try:
        json.loads(message)
    except ValueError as error:
        if kind == "cause":
            raise KeyError(message) from error
        if kind == "hidden context":
            raise KeyError from None
        if kind == "group":
            raise ExceptionGroup(message, [error]) from None
        if kind == "note":
            error.add_note(message)
            raise
        if kind == "circle":
            error.__cause__ = outer = OSError(message)
            raise outer from error
        if kind == "context":
            int(message)
        raise


@pytest.mark.parametrize(
    "kind", ["plain", "cause", "context", "hidden context", "group", "note", "circle"]
)
def test_each_failure_at_a_place_has_its_own_whole_text(kind):
    for message in ("first", "second\nline"):
        with pytest.raises(Exception) as caught:
            fail(kind, message)
        expected = "".join(traceback.format_exception(caught.value))
        assert describe(caught.value)["traceback"] == expected


def test_equal_code_in_two_files_is_not_confused():
    for name in ("one.py", "other.py"):
        with pytest.raises(ZeroDivisionError) as caught:
            exec(compile("1 / 0", name, "exec"))
        assert f'File "{name}"' in describe(caught.value)["traceback"]
