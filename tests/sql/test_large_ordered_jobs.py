"""A claim that payloads cut short leaves lines and rate windows as if it had asked for less."""

import pytest
from psycopg.types.json import Jsonb

from tests.support.database import SqlWorker

SIZE = 1_500_000  # a claim has room for two or three
DISPATCH = """SELECT queuety_dispatch('h', to_jsonb(repeat('x', %s)), options => %s)"""
COSTLY = {"rate_limit": 50, "rate_window": 3600, "rate_cost": 10}


@pytest.mark.parametrize("slots, look_ahead", [(10, 0), (1, 100)])
def test_lines_keep_their_order_and_a_window_is_charged_for_starts_alone(db, slots, look_ahead):
    worker = SqlWorker(db, ["h"])
    ids = [
        db.value(DISPATCH, SIZE, Jsonb({"order_key": key, "rate_key": "r", **COSTLY}))
        for key in "aabbccdd"
    ]
    started = []
    while claimed := worker.claim(slots, look_ahead):
        assert len(claimed) < 4 and all(len(job[9]) == SIZE for job in worker.reply["jobs"])
        assert all(id - 1 in started for id in claimed if id in ids[1::2])
        started += claimed
        [window] = db.value("SELECT queuety.dashboard_limits(10)")
        assert window["used"] == 10 * len(started)
        worker.complete(*claimed)
    assert len(started) == 5
