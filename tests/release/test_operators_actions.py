"""Workers of the release beside the jobs that an operator has repaired."""


def test_the_release_runs_edited_hurried_released_and_rerun_jobs(release, app, db, journal):
    hurried = app.dispatch("echo", "old", delay=3600, unique=True)
    skipped = app.dispatch("echo", delay=3600)
    child = app.dispatch("echo", "child", after=skipped)
    discarded = app.dispatch("echo", "again", expires_in=3600)
    assert app.set_payload(hurried, "new") and app.run_now(hurried)
    assert app.skip(skipped) and app.discard(discarded)
    copy = app.rerun(discarded)

    release.command("flush", "--app", "tests.release.app:app")
    results = dict(db.rows("SELECT id, result FROM queuety_jobs WHERE attempts > 0"))
    assert results == {hurried: "new", child: "child", copy: "again"}
