"""When cron expressions tick, around clock changes too."""

import subprocess
import sys
from datetime import datetime

import pytest

from queuety_pg import InvalidInput
from queuety_pg.values.cron import next_tick


def ticks(cron, after, count, timezone="Europe/Berlin"):
    time = datetime.fromisoformat(after)
    return [f"{(time := next_tick(cron, timezone, time)):%m-%d %H:%M:%S}" for _ in range(count)]


@pytest.mark.parametrize("cron", ["30 2 * * *", "0 30 2 * * *"])
def test_a_fixed_time_ticks_once_on_the_day_of_each_clock_change(cron):
    assert ticks(cron, "2030-03-30T12:00Z", 2) == ["03-31 01:00:00", "04-01 00:30:00"]
    assert ticks(cron, "2030-10-26T12:00Z", 2) == ["10-27 00:30:00", "10-28 01:30:00"]
    assert ticks(cron, "2030-10-27T01:10Z", 1) == ["10-28 01:30:00"]  # in the hour's second pass


def test_seconds_of_a_skipped_time_tick_once():
    assert ticks("15,45 30 2 * * *", "2030-03-30T12:00Z", 3) == [
        *("03-31 01:00:00", "04-01 00:30:15", "04-01 00:30:45")
    ]


@pytest.mark.parametrize("cron", ["30 * * * *", "0 30 * * * *"])
def test_an_hourly_expression_ticks_in_both_passes_of_an_hour(cron):
    assert ticks(cron, "2030-10-27T00:00Z", 2) == ["10-27 00:30:00", "10-27 01:30:00"]


def test_macros():
    first = {
        "@hourly": "03-06 13:00:00",
        "@daily": "03-07 00:00:00",
        "@midnight": "03-07 00:00:00",
        "@weekly": "03-10 00:00:00",
        "@monthly": "04-01 00:00:00",
        "@yearly": "01-01 00:00:00",
        "@annually": "01-01 00:00:00",
    }
    assert {macro: ticks(macro, "2030-03-06T12:00Z", 1, "UTC")[0] for macro in first} == first
    with pytest.raises(InvalidInput, match=r"unknown cron macro '@reboot'; expected one of"):
        ticks("@reboot", "2030-03-06T12:00Z", 1)


def test_zones_need_no_files_of_the_system(monkeypatch):
    monkeypatch.setenv("PYTHONTZPATH", "")
    script = "from queuety_pg.values.cron import to_zone; to_zone('US/Eastern')"
    subprocess.run([sys.executable, "-c", script], check=True)
