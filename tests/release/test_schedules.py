"""The release's workers honour a schedule's pause, and run jobs that name their schedule."""

import json

from tests.support.waiting import until


def test_an_old_worker_stores_a_paused_schedule_and_leaves_it_paused(
    release, old_db, command, tmp_path
):
    command("migrate")
    add = """SELECT queuety_add_schedule(%s, '{"handler": "echo"}', '* * * * * *')"""
    for name in ("declared", "active"):
        old_db.execute(add, name)
    old_db.execute("SELECT queuety_pause_schedule('declared')")
    completed = "SELECT options ->> 'schedule' FROM queuety.history WHERE status = 'completed'"
    worker = release.start_worker(["work", "--app", "tests.release.app:app"], tmp_path / "log")
    try:
        until(lambda: old_db.rows(completed))
        old_db.execute("UPDATE queuety.schedule SET next_at = now() WHERE name = 'declared'")
        seen = len(old_db.rows(completed))
        until(lambda: len(old_db.rows(completed)) >= seen + 2)
    finally:
        worker.kill()
    assert set(old_db.rows(completed)) == {("active",)}
    _, paused = json.loads(release.command("schedule", "list", "--json"))
    assert (paused["cron"], paused["next_at"], paused["last_job_id"]) == ("0 0 1 1 *", None, None)
