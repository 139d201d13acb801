"""A job that was claimed ahead on a promise starts in time, or is handed back."""

import psycopg
import pytest

from queuety_pg.worker.prefetch import Prefetch
from tests.support.database import SqlWorker
from tests.support.exchanges import after_each_exchange

# The real exchange, but a claim with a promise takes longer than was promised, and relies on it.
LATE_REPLIES = after_each_exchange("""
    IF cursor ? 'start_within' AND json_array_length(reply -> 'jobs') > slots
        AND NOT EXISTS (SELECT FROM public.late_job)
    THEN
        INSERT INTO public.late_job SELECT (job ->> 0)::bigint
        FROM json_array_elements(reply -> 'jobs') WITH ORDINALITY listed (job, position)
        WHERE position > slots;
        PERFORM pg_sleep((cursor -> 'start_within')::float8);
        reply := reply::jsonb || '{"must_start_soon": true}';
    END IF;""")
RECORDS = """
    CREATE TABLE public.late_job (id bigint);
    CREATE TABLE public.handed_back (id bigint);
    CREATE FUNCTION public.note() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        INSERT INTO public.handed_back VALUES (NEW.id);
        RETURN NULL;
    END $$;
    CREATE TRIGGER note AFTER UPDATE ON queuety.job FOR EACH ROW
    WHEN (OLD.claim IS NOT NULL AND NEW.claim IS NULL) EXECUTE FUNCTION public.note();
"""


@pytest.mark.parametrize("handler", ["echo", "echo_async"])
def test_jobs_whose_time_has_passed_are_handed_back_unstarted(app, db, flush, journal, handler):
    db.execute(RECORDS + LATE_REPLIES)
    ids = app.batch([handler] * 100)
    flush("basic", "--concurrency", 2)
    late = {row.id for row in db.rows("SELECT id FROM late_job")}
    assert late and late <= {row.id for row in db.rows("SELECT id FROM handed_back")}
    assert sorted((run.id, run.attempt) for run in journal.entries("ran")) == [(n, 1) for n in ids]


def test_a_promise_grows_with_the_round_trip_and_pauses_once_broken():
    prefetch = Prefetch()
    assert prefetch.promise(now=0) == 0.25
    prefetch.note_round_trip(0.1)
    assert prefetch.promise(now=0) == pytest.approx(0.7)
    prefetch.note_broken_promise(now=10)
    assert prefetch.promise(now=11) is None
    assert prefetch.promise(now=13)


def test_a_promise_holds_for_one_call_and_must_be_a_short_time(db):
    worker = SqlWorker(db, ["h"])
    worker.exchange(1, 5, cursor={"start_within": 0.25})
    assert "start_within" not in worker.reply["cursor"]
    assert worker.reply["must_start_soon"] is False
    for bad in (-1, 61, "1", None):
        with pytest.raises(psycopg.Error, match="start_within must be 0 to 60 seconds"):
            worker.exchange(1, 5, cursor={"start_within": bad})
