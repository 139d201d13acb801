"""The text format: its cached time, and users' text in it."""

import logging

from queuety_pg.logs import formats
from queuety_pg.logs.text import quoted


def test_text_lines_have_the_time_that_the_standard_formatter_gives_them():
    standard = logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    for second, milliseconds in [(1e9, 7), (1e9, 999), (1e9 + 1, 0), (1e9, 50), (2e9, 50)]:
        times = {"created": second + milliseconds / 1000, "msecs": float(milliseconds)}
        record = logging.makeLogRecord({"msg": "failed", **times})
        assert formats.TEXT.format(record) == standard.format(record)


def test_users_text_can_neither_drive_a_terminal_nor_pass_for_a_line():
    hostile = "two\r\n2030-01-31 09:00:00,125 ERROR \x1b[31m\u2028"
    error = ValueError(hostile)
    for is_formatted_already in (False, True):
        record = logging.makeLogRecord({"msg": "%s\n", "args": (hostile,), "stack_info": hostile})
        record.exc_info = (ValueError, error, None)
        if is_formatted_already:
            logging.Formatter().format(record)
        before = dict(vars(record))
        first, *others = formats.TEXT.format(record).split("\n")
        forged = r"  | 2030-01-31 09:00:00,125 ERROR \x1b[31m\u2028"
        assert first.endswith(r" two\r")
        assert others == [forged, r"  | ValueError: two\r", forged, r"  | two\r", forged]
        assert vars(record) == before


def test_a_traceback_that_the_library_has_quoted_gets_no_second_margin():
    record = logging.makeLogRecord({"msg": "buried", "exc_text": quoted("Traceback\n  File")})
    assert formats.TEXT.format(record).split("\n")[1:] == ["  | Traceback", "  |   File"]
