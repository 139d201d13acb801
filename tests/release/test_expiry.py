"""The release's workers honour deadlines, which they know nothing of."""


def test_an_old_worker_runs_no_expired_job(release, old_db, command, tmp_path):
    command("migrate")
    dispatch = "SELECT queuety_dispatch('echo', options => jsonb_build_object('expires_in', %s))"
    late, live = old_db.value(dispatch, 60), old_db.value(dispatch, 6000)
    old_db.pass_time(60)
    worker = release.start_worker(["work", "--app", "tests.release.app:app"], tmp_path / "log")
    try:
        old_db.wait_for(live)
        assert old_db.wait_for(late, "cancelled").attempts == 0
    finally:
        worker.kill()
