"""Repairing a job that waits for the running twin that it is to replace."""


def test_a_twin_is_no_parent_so_its_replacement_can_be_skipped(app, db, worker, do):
    running = app.dispatch("h", unique_key="k")
    worker.claim()
    replacement = app.dispatch("h", unique_key="k", replace=True)
    child = app.dispatch("h", after=replacement)
    assert do("skip", replacement) is True
    assert (worker.claim(10), app.dispatch("h", unique_key="k")) == ([child], running)
