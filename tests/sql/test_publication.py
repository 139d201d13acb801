"""Handlers' settings hold however a job arrived."""

from datetime import timedelta

from queuety_pg import Queuety
from tests.support.database import SqlWorker


def publish(dsn, **settings):
    with Queuety(dsn) as app:
        app.register("h", print, **settings)
        app.migrate()


def test_a_job_from_sql_gets_its_handlers_settings(db, flush, cli):
    cli("migrate", "--app", "tests.apps.basic:app")
    job_id = db.value("SELECT queuety_dispatch('send_email')")
    flush("basic", "--queue", "emails")
    job = db.job(job_id)
    assert (job.queue, job.priority, job.max_attempts, job.attempts) == ("emails", 2, 5, 1)
    assert job.available_at - job.started_at >= timedelta(seconds=60)


def test_a_dispatchs_options_outweigh_the_handlers(app, dsn):
    publish(dsn, queue="a", priority=1, max_attempts=5)
    job = app.get(app.dispatch("h", queue="b", priority=0, max_attempts=2))
    assert (job.queue, job.priority, job.max_attempts) == ("b", 0, 2)


def test_the_first_publication_moves_waiting_jobs_that_named_no_queue(app, dsn):
    unnamed, named = app.dispatch("h"), app.dispatch("h", queue="default")
    publish(dsn, queue="first")
    publish(dsn, queue="second")
    later = app.dispatch("h")
    assert [app.get(id).queue for id in (unnamed, named, later)] == ["first", "default", "second"]


def test_the_latest_publication_applies_to_jobs_that_already_wait(app, db, dsn):
    publish(dsn, max_attempts=5)
    first, _ = app.batch(["h", "h"])
    publish(dsn, max_attempts=1, concurrency_group="g", concurrency_limit=1)
    worker = SqlWorker(db, ["h"])
    assert worker.claim(10) == [first]
    worker.fail(first)
    assert app.get(first).status == "buried"


def test_a_dispatcher_that_knows_the_handler_need_not_wait_for_its_publication(app):
    app.register("h", print, queue="q", priority=3, max_attempts=9)
    job = app.get(app.dispatch("h"))
    assert (job.queue, job.priority, job.max_attempts) == ("q", 3, 9)
