"""Counting the jobs that a filter selects, and acting on them in pieces."""

import pytest

from queuety_pg import InvalidInput
from queuety_pg.dispatching import selection
from queuety_pg.values.job_filter import JobFilter
from tests.sql.test_claim_plan import cost_of, load
from tests.support.runs import Family, items

EVERY_H = JobFilter(handler="h")


@pytest.fixture
def select(app):
    return lambda *arguments: selection.select(app.internals.connector.run, *arguments)


@pytest.fixture
def pieces(app):
    return lambda *arguments: selection.apply(app.internals.connector.run, *arguments)


@pytest.fixture
def apply(pieces):
    def apply(*arguments):
        done = list(pieces(*arguments))
        refused = {id: reason for piece in done for id, reason in piece.refused.items()}
        return sorted(id for piece in done for id in piece.changed), refused

    return apply


def test_an_action_selects_only_the_jobs_that_it_applies_to(app, worker, bury, select):
    buried = bury(app.dispatch("h"))
    done, running = app.dispatch("h"), app.dispatch("h")
    worker.claim(2)
    worker.complete(done)
    due, delayed = app.dispatch("h"), app.dispatch("h", delay=60)
    child = app.dispatch("h", after=due)
    app.dispatch("other")
    found = {action: select(action, EVERY_H) for action in selection.Action.__args__}
    assert {action: (s.ids, s.left_out) for action, s in found.items()} == {
        "retry": ([buried], {}),
        "cancel": ([child, delayed, due, running], {}),
        "run_now": ([delayed], {"it is due already": 2}),
        "skip": ([delayed, due, buried], {"it waits for a parent": 1}),
        "discard": ([child, delayed, due, buried], {}),
    }
    with pytest.raises(InvalidInput, match="applies only to buried jobs"):
        select("retry", JobFilter(status="completed"))


def test_a_selection_says_when_it_is_cut(db, select):
    load(db, 3, handler="h")
    assert [(s.ids, s.is_cut) for s in (select("skip", EVERY_H, n) for n in (2, 3))] == [
        ([3, 2], True),
        ([3, 2, 1], False),
    ]


def test_the_count_of_descendants_is_what_is_cancelled(app, db, select, apply):
    first, second = app.dispatch("h"), app.dispatch("h")
    shared = app.dispatch("other", after=[first, second])
    app.dispatch("h", after=shared)
    app.cancel(app.dispatch("other", after=first))
    load(db, 5200, handler="other", after=second)
    app.chain([{"handler": "other", "after": 5000}] + ["other"] * 99).dispatch()
    found = select("cancel", EVERY_H)
    assert (len(found.ids), found.descendants) == (3, 5301)
    apply("cancel", found.ids, EVERY_H)
    assert db.count("cancelled") == 3 + 5301 + 1


@pytest.mark.parametrize("action, descendants", [("cancel", 1), ("discard", 2)])
def test_only_a_discard_takes_buried_children_along(db, select, apply, action, descendants):
    family = Family(db)
    family.wait_on(family.start(), items(2))
    family.bury(*family.children.claim(1))
    found = select(action, JobFilter(handler="parent"))
    apply(action, found.ids)
    assert found.descendants == descendants == db.count("cancelled") - 1


def test_a_job_that_no_longer_fits_the_filter_is_refused(app, db, worker, select, apply):
    pending = JobFilter(status="pending")
    started, waiting = app.dispatch("h"), app.dispatch("h")
    found = select("cancel", pending)
    worker.claim()
    late = app.dispatch("h")
    assert apply("cancel", found.ids, pending) == ([waiting], {started: "it is processing"})
    assert db.job(late).status == "pending"


def test_named_jobs_are_each_changed_or_refused(app, bury, apply):
    plain, unique = bury(app.dispatch("h")), bury(app.dispatch("h", unique=True))
    twin = app.dispatch("h", unique=True)
    assert apply("retry", [999, twin, unique, plain, plain]) == (
        [plain],
        {
            unique: "it is unique, and its twin has not finished",
            twin: "it is pending",
            999: "there is no such job",
        },
    )


def test_a_chain_that_is_named_whole_can_be_skipped(app, apply):
    app.chain(["h"] * 4).dispatch()
    assert apply("skip", [4, 2, 1]) == ([1, 2], {4: "it waits for a parent"})


def test_only_a_retry_by_id_revives_a_job_of_a_cancelled_batch(
    app, db, bury, worker, select, apply
):
    batch_id = app.create_batch(["h", "other"]).dispatch()
    member, alone = bury(1), bury(app.dispatch("h"))
    counted = select("retry", EVERY_H)
    app.cancel_batch(batch_id)
    assert select("retry", EVERY_H).left_out == {"its batch was cancelled": 1}
    assert apply("retry", counted.ids, EVERY_H) == ([alone], {member: "its batch was cancelled"})
    assert app.retry_buried() == 0
    assert (
        db.value("SELECT queuety.dashboard_retry_matching(NULL, NULL, NULL, NULL)")["retried"] == 0
    )
    assert apply("retry", [member]) == ([member], {})


def test_a_retry_by_filter_leaves_out_the_child_of_such_a_job(app, db, select):
    family = Family(db)
    batch_id = app.create_batch(["parent"]).dispatch()
    family.resume(1)
    child, _ = family.wait_on(1, items(2))
    family.bury(*family.children.claim(1))
    app.cancel_batch(batch_id)
    assert select("retry", JobFilter(handler="child")).left_out == {"its batch was cancelled": 1}
    assert db.value("SELECT queuety.inspect(%s)", child)["is_batch_cancelled"] is True


@pytest.mark.parametrize("action", ["cancel", "discard", "skip"])
def test_no_job_of_a_line_starts_while_the_line_is_ended(db, worker, pieces, action):
    load(db, 1200, handler="h", order_key="k")
    first, *_ = worker.claim()
    worker.report(first, "snoozed", seconds=3600)
    for _ in pieces(action, range(1, 1201), EVERY_H):
        assert [worker.claim(10) for _ in range(5)] == [[]] * 5
    assert db.count("pending") == 0


def test_pieces_are_committed_and_bounded_in_jobs_and_bytes(db, pieces):
    db.execute(
        "SELECT queuety_dispatch('h', to_jsonb(repeat('x', 7000000))) FROM generate_series(1, 7)"
    )
    load(db, 1100, handler="h")
    assert [db.count("completed") for _ in pieces("skip", range(1, 1108))] == [5, 1005, 1107]


def test_a_locked_job_holds_up_no_other(db, user, pieces):
    load(db, 3, handler="h")
    user.execute("SELECT queuety_set_payload(3, '1')")
    acting = pieces("discard", [1, 2, 3])
    assert (next(acting).changed, next(acting).locked) == ([1, 2], [3])
    user.commit()
    assert [piece.changed for piece in acting] == [[3]]


@pytest.mark.parametrize("held", ["batch", "key"])
def test_a_retry_that_needs_what_a_user_holds_holds_up_no_other(app, db, bury, user, pieces, held):
    free = bury(app.dispatch("h", unique_key="a"))
    if held == "batch":
        app.create_batch(["h", "other"]).dispatch()
        stuck = bury(2)
        user.execute("SELECT queuety_cancel(3)")
    else:
        stuck = bury(app.dispatch("h", unique_key="b"))
        app.dispatch("h", unique_key="b", conn=user)
    acting = pieces("retry", [free, stuck])
    assert next(piece.locked for piece in acting if piece.locked) == [stuck]
    assert app.dispatch("h", unique_key="a", conn=user) == free
    user.rollback()
    assert [piece.changed for piece in acting] == [[stuck]]


def test_a_parent_is_not_woken_by_the_end_of_children_that_are_selected_with_it(db, select, pieces):
    family = Family(db)
    family.wait_on(family.start(), items(1000))
    everything = JobFilter(queue="default")
    found = select("discard", everything)
    assert (found.ids, found.descendants) == ([1], 1000)
    for _ in pieces("discard", found.ids, everything):
        assert family.parents.claim() == []
    assert db.count("cancelled") == 1001


def test_descendants_count_towards_a_piece(db, pieces):
    load(db, 8, handler="h")
    for parent in range(1, 9):
        load(db, 700, handler="other", after=parent)
    done = [(len(piece.changed), piece.descendants) for piece in pieces("cancel", range(1, 9))]
    assert done == [(2, 1400), (6, 4200)]


def test_skipping_a_chain_costs_in_proportion_to_its_length(app, db):
    def cost(length):
        first = app.chain(["h"] * length).dispatch()
        query = "SELECT queuety.act_on_jobs('skip', %s)"
        return cost_of(db, lambda: db.execute(query, list(range(first, first + length))))[0]

    assert cost(200) < 6 * cost(50)
    assert db.count("completed") == 250


@pytest.mark.parametrize("action", ["cancel", "run_now", "skip", "discard"])
def test_a_piece_reads_only_its_own_jobs(db, action):
    load(db, 5000, handler="h", delay=60)
    query = "SELECT queuety.act_on_jobs(%s, '{2500, 2501}')"
    _, rows = cost_of(db, lambda: db.execute(query, action))
    assert 0 < rows < 100
