"""The text format keeps the time of its latest line, which must never show."""

import logging

from queuety_pg.logs import formats


def test_text_lines_have_the_time_that_the_standard_formatter_gives_them():
    standard = logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    for second, milliseconds in [(1e9, 7), (1e9, 999), (1e9 + 1, 0), (1e9, 50), (2e9, 50)]:
        times = {"created": second + milliseconds / 1000, "msecs": float(milliseconds)}
        record = logging.makeLogRecord({"msg": "failed", **times})
        assert formats.TEXT.format(record) == standard.format(record)
