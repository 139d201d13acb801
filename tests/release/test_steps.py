"""Workers of the release beside jobs that have steps."""

from tests.support.steps import StepWorker


def test_the_release_leaves_a_job_with_steps_alone_and_runs_its_children(release, app, db, journal):
    parent = app.dispatch("echo", "parent")
    worker = StepWorker(db, ["echo"])
    assert worker.claim() == [parent]
    run = "SELECT queuety.run_children(%s, %s, 'run', %s::jsonb)"
    children = '[{"handler": "echo", "payload": "child"}]'
    assert db.value(run, parent, worker.claims[parent], children)["state"] == "waiting"
    worker.suspend(parent, "run")

    for _ in range(2):  # the second finds the parent due
        release.command("flush", "--app", "tests.release.app:app")
        db.execute("SELECT queuety.maintain()")
    assert (db.job(parent).status, db.job(parent).attempts) == ("pending", 0)
    assert worker.claim() == [parent]
    assert db.value(run, parent, worker.claims[parent], None)["result"] == ["child"]
