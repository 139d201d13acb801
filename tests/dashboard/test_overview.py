"""The overview's counts are exact, close, or marked as only a lower bound."""

import re

import pytest

from queuety_pg.dashboard.formatting import figure, relative
from tests.apps.dashboard import Visitor, finish, text_of
from tests.support.database import SqlWorker
from tests.support.figures import spread_out, store_finished


@pytest.fixture
def visitor(app):
    return Visitor(app)


def queue_rows(visitor, path="/"):
    """Each queue's cells, by column."""
    rows = re.findall(
        r'<tr id="queue-.*?class="name".*?>(.*?)<(.*?)</tr>', visitor.html(path), re.S
    )
    return {
        name: {
            column: text_of(cell)
            for column, cell in re.findall(r'data-label="(.*?)">(.*?)</td>', row, re.S)
        }
        for name, row in rows
    }


def failing(visitor, path="/"):
    items = re.findall(r'<li id="failure-[^>]*>(.*?)<div class="muted">', visitor.html(path), re.S)
    return [text_of(item) for item in items]


def estimate_in(text):
    return int(re.search(r"~([\d,]+)", text)[1].replace(",", ""))


def test_the_overview_shows_each_queue_and_what_needs_attention(app, db, visitor):
    assert "All is well" in visitor.read("/")

    finish(app, db, 5, queue="payments")
    finish(app, db, 2, queue="payments", error=("CardError", "declined"))
    app.batch([{"handler": "charge", "queue": "payments"}] * 4)
    app.dispatch("unknown", queue="payments")
    SqlWorker(db, ["charge"], ["payments"], concurrency=3).claim(1)
    db.execute("UPDATE queuety.job SET available_at = now() - interval '2 h 5 min'")
    app.dispatch("charge", queue="payments", delay=600)

    page = visitor.read("/")
    assert "payments 5 4 1 5 2 2 h 5 min 5 2 Pause" in page
    assert "No live worker runs unknown on payments" in page
    assert "29% of attempts failed in the last hour 2 jobs buried payments is 2 h behind" in page
    assert "charge CardError: declined 2 times" in page
    assert "1 of 3 busy" in page
    assert "~" not in page


def test_due_jobs_are_those_that_an_autoscaler_is_told_of(app, db, visitor):
    parent = app.dispatch("h", queue="blocked")
    app.dispatch("h", queue="blocked", after=parent)
    app.batch([{"handler": "h", "queue": "ordered", "order_key": "k"}] * 3)
    app.batch([{"handler": "h", "queue": queue} for queue in ("paused", "running", "running")])
    app.dispatch("h", queue="delayed", delay=7200)
    app.dispatch("h", queue="expiring", expires_in=600)
    app.pause("paused")
    SqlWorker(db, ["h"], ["running"]).claim(1)

    for seconds, total in [(60, 4), (600, 3)]:
        db.pass_time(seconds)
        shown = {
            name: (int(row["Due"]), int(row["Processing"]), row["Oldest due"] != "\N{EN DASH}")
            for name, row in queue_rows(visitor).items()
        }
        assert shown == {
            row.queue: (row.due, row.processing, row.oldest_due_at is not None)
            for row in db.rows("SELECT * FROM queuety_backlog WHERE queue <> 'default'")
        }
        assert f" {total} due now" in visitor.read("/")


def test_charts_cover_the_chosen_period(db, visitor):
    store_finished(db, 3, minutes_ago=5)
    store_finished(db, 4, minutes_ago=30)
    store_finished(db, 5, minutes_ago=300)
    store_finished(db, 6, "cancelled", minutes_ago=5)
    store_finished(db, 2, "buried", error="'Boom'", minutes_ago=30)
    for period, completed, failed in [("15m", 3, 0), ("1h", 7, 2), ("24h", 12, 2)]:
        page = visitor.read(f"/?period={period}")
        assert f"Throughput {completed} jobs" in page
        assert f"Failures {failed} attempts" in page


def test_a_burst_of_failures_is_counted_exactly_for_each_queue(db, visitor):
    queue = "CASE WHEN mod(n, 80) = 0 THEN 'c' WHEN mod(n, 41) = 0 THEN 'b' ELSE 'a' END"
    store_finished(db, 269, "buried", queue, error="'Boom'")
    failures = {name: row["Failures"] for name, row in queue_rows(visitor).items()}
    assert failures == {"a": "260", "b": "6", "c": "3"}


def test_small_queues_beside_a_huge_one_are_neither_invented_nor_lost(db, visitor):
    spread_out(db, "history", 50)
    store_finished(db, 7, queue="'quiet'", minutes_ago=20)
    # Twenty queues of three jobs each. A sample meets some of them, and misses the others.
    mixed = "CASE WHEN mod(n, 401) = 0 AND n <= 24060 THEN 'q' || mod(n / 401, 20) ELSE 'busy' END"
    store_finished(db, 220_000, queue=mixed, minutes_ago=10)
    store_finished(db, 30_000, "buried", mixed, minutes_ago=10, error="'Boom'")

    rows = queue_rows(visitor)
    busy = rows.pop("busy")
    for column, truth in [("Completed", 220), ("Throughput", 220), ("Failures", 30)]:
        assert estimate_in(busy[column]) == pytest.approx(truth * 1000, rel=0.05)
    assert "quiet" not in rows or rows.pop("quiet")["Throughput"] == "7+"
    assert len(rows) == 20
    for row in rows.values():
        assert (row["Buried"], row["Failures"]) == ("3", "3+")
        assert {row["Completed"], row["Throughput"]} <= {"none seen", "1+", "2+", "3+"}

    page = visitor.read("/")
    shown = re.search(r"Throughput (\S+) jobs , estimated", page)[1]
    assert estimate_in(shown) == pytest.approx(220_007, rel=0.05)
    assert " 7 jobs from" in page
    assert "~ marks an estimate" in page and "“None seen” means" in page


def test_small_queues_beside_a_big_one_have_exact_charts(app, db, visitor):
    spread_out(db, "history", 30)
    store_finished(db, 300, queue="'small'", minutes_ago=10)
    store_finished(db, 266, "buried", "'broken'", minutes_ago=10, error="'Boom'")
    store_finished(db, 90_000, queue="'busy'", minutes_ago=10)
    store_finished(db, 13_000, "buried", "'busy'", minutes_ago=10, error="'Boom'")
    app.dispatch("h", queue="small")

    rows = queue_rows(visitor)
    assert {name: (row["Throughput"], row["Failures"]) for name, row in rows.items()} == {
        "broken": ("0", "266"),
        "busy": ("90,000", "13,000"),
        "small": ("300", "0"),
    }
    assert rows["small"]["Completed"] == "300+"


def test_a_flood_leaves_no_queue_with_fewer_failures_than_buried_jobs(app, db, visitor):
    store_finished(db, 266, "buried", "'broken'", minutes_ago=10, error="'Boom'")
    store_finished(db, 27_000, "buried", "'q' || mod(n, 5)", minutes_ago=10, error="'Boom'")
    app.dispatch("h", queue="sound")
    rows = queue_rows(visitor)
    assert (rows["broken"]["Buried"], rows["broken"]["Failures"]) == ("266", "266+")
    assert (rows["sound"]["Throughput"], rows["sound"]["Failures"]) == ("0", "none seen")


def test_a_lower_bound_reads_well_with_its_noun():
    shown = [figure(count, "at least", "time") for count in range(3)]
    assert shown == ["no times seen", "at least 1 time", "2+ times"]


def test_the_sample_of_a_period_is_dense_where_its_rows_lie(db):
    spread_out(db, "history")
    store_finished(db, 10_000)
    sample = """SELECT sum(weight)::int, count(*) FILTER (WHERE low BETWEEN '(700,0)' AND '(739,0)')
        FROM queuety.pages_around('queuety.history', '{"(739,2)", "(700,1)"}', 80)"""
    [(pages, dense)] = db.rows(sample)
    assert dense == 40
    assert pages == pytest.approx(db.value("SELECT queuety.page_count('queuety.history')"), rel=0.1)


def test_a_few_jobs_in_a_table_that_was_once_big_are_counted_exactly(db, visitor):
    spread_out(db, "history")
    store_finished(db, 30_000)
    db.execute("DELETE FROM queuety.history WHERE mod(id, 1000) <> 0")
    assert queue_rows(visitor)["default"]["Completed"] == "30"


def test_a_few_blocked_jobs_beside_a_big_backlog_are_not_scaled_up(app, db, visitor):
    spread_out(db, "job")
    parent = app.dispatch("first", queue="busy")
    for number in range(12):
        app.dispatch("second", queue=f"q{number}", after=parent)
        app.batch([{"handler": "bulk", "queue": "busy"}] * 1000)

    rows = queue_rows(visitor)
    assert rows.pop("busy")["Pending"] == "12,001"
    assert [row["Pending"] for row in rows.values()] == ["1+"] * 12


def test_current_kinds_of_failure_lead_and_the_rest_are_a_link_away(db, visitor):
    store_finished(db, 11_000, "buried", handler="'mended'", error="'Boom'", minutes_ago=0.2)
    store_finished(db, 1, handler="'mended'")
    store_finished(db, 500, "buried", handler="'earlier'", error="'Boom'", minutes_ago=30)
    store_finished(db, 12, "buried", handler="'h' || least(n, 10)", error="'Error'")

    first = ["h10 Error 3 times", *(f"h{n} Error 1 time" for n in range(1, 10))]
    assert failing(visitor) == first[:6]
    assert failing(visitor, visitor.follow("/", "6 more")) == [
        *first,
        "earlier Boom 500 times",
        "mended recovered Boom 11,000 times",
    ]


def test_a_handler_that_fails_now_and_then_has_not_recovered(db, visitor):
    for minutes in (7, 6, 5):
        store_finished(db, 1, "buried", error="'Boom'", minutes_ago=minutes)
        store_finished(db, 5, minutes_ago=minutes - 0.5)
    assert failing(visitor) == ["charge Boom 3 times"]
    store_finished(db, 10)
    assert failing(visitor) == ["charge recovered Boom 3 times"]


def test_a_skipped_job_is_no_sign_of_recovery(app, db, visitor):
    buried, _ = finish(app, db, 2, error=("Boom", ""))
    db.execute("UPDATE queuety.failure SET failed_at = now() - interval '5 min'")
    assert app.skip(buried) and app.skip(app.dispatch("charge"))
    assert failing(visitor) == ["charge Boom 2 times"]
    finish(app, db)
    assert failing(visitor) == ["charge recovered Boom 2 times"]


def test_a_burst_of_successes_just_after_a_regular_failure_is_no_recovery(db, visitor):
    for minutes in (21, 11, 1):
        store_finished(db, 1, "buried", error="'Boom'", minutes_ago=minutes)
    store_finished(db, 100)
    assert failing(visitor) == ["charge Boom 3 times"]


def test_a_flood_that_is_too_big_to_read_hides_no_rare_kind(db, visitor):
    error = "CASE WHEN n IN (700, 9000) THEN 'Rare' ELSE 'Boom' END"
    store_finished(db, 30_000, "buried", error=error)
    common, rare = failing(visitor, "/failures")
    assert estimate_in(common) == pytest.approx(30_000, rel=0.05)
    assert rare == "charge Rare 2+ times"


def test_many_queues_keep_their_order_and_can_be_searched(app, visitor):
    names = [f"queue {number:02}" for number in range(60)]
    app.batch([{"handler": "h", "queue": name} for name in reversed(names)])
    app.pause("queue 07")

    assert list(queue_rows(visitor)) == names[:25]
    first = visitor.follow("/", "35 more queues")
    second = visitor.follow(first, "Next")
    assert [*queue_rows(visitor, first), *queue_rows(visitor, second)] == names
    assert list(queue_rows(visitor, "/queues?search=+UE+5+")) == names[50:]
    assert visitor.get("/queues?page=0").status_code == 400


def test_only_the_queues_that_a_page_can_show_are_charted_but_all_are_added_up(app, db, visitor):
    app.batch([{"handler": "h", "queue": f"q{number}"} for number in range(100, 160)])
    for status, error in [("completed", "NULL"), ("buried", "'Boom'")]:
        store_finished(db, 70, status, "'q' || 94 + n", error=error)

    for path in ("/", "/queues", "/queues?page=2", "/queues?search=q16"):
        rows = queue_rows(visitor, path).values()
        assert {(row["Throughput"], row["Failures"]) for row in rows} == {("1", "1")}
    page = visitor.read("/")
    assert "Throughput 70 jobs" in page and "Failures 70 attempts" in page
    for call in ("dashboard_completions(60, 60, 25)", "dashboard_failures(60, 60, 6, 25)"):
        assert len(db.value(f"SELECT queuety.{call} -> 'queues'")) == 25


def test_many_concerns_of_one_kind_hide_no_other(app, db, visitor):
    finish(app, db, error=("Boom", ""))
    SqlWorker(db, ["other"])
    app.batch([{"handler": f"h{number}"} for number in range(9)])
    shown, rest = visitor.read("/").split(" 3 more ")
    assert "1 job buried" in shown
    assert "No live worker runs h8 on default" in rest


def test_silent_workers_are_marked(app, db, visitor):
    app.batch([{"handler": "h"}] * 2)
    SqlWorker(db, ["h"]).claim(2)
    assert "silent" not in visitor.read("/")

    for minutes, shown in [(40, "2 of 10 busy"), (70, "a live worker will recover")]:
        db.execute("UPDATE queuety.worker SET seen_at = now() - %s * interval '1 min'", minutes)
        page = visitor.read("/")
        assert re.search("Worker test has been silent for .*, and holds 2 jobs", page)
        assert re.search(f"test silent for .* {shown}", page)


def test_a_time_is_rounded_to_what_is_shown(db):
    moment = db.value("SELECT to_json(now() + interval '47 h') #>> '{}'")
    assert (relative(moment), relative(moment, 2)) == ("in 2 d", "in 1 d 23 h")


def test_the_calls_of_the_last_release_keep_their_shapes(app, db):
    finish(app, db, 3)
    finish(app, db, 2, error=("Boom", "x"))
    app.set_rate_limit((5, 60), key="api")
    activity = db.value("SELECT queuety.dashboard_activity(1800, 48)")
    for kind, count in [("completed", 3), ("failed", 2)]:
        assert sum(bar["count"] for bar in activity[kind]) == count
        assert {(bar["queue"], bar["is_estimate"]) for bar in activity[kind]} == {
            ("default", False)
        }
        assert all(bar["start"] > activity["since"] for bar in activity[kind])
    [kind] = activity["failing"]
    assert (kind["count"], kind["message"], kind["is_partial"]) == (2, "x", False)
    [limit] = db.value("SELECT queuety.dashboard_limits(5)")
    assert [limit[key] for key in ("kind", "used", "allowed", "seconds")] == ["rate", 0, 5, 60]
