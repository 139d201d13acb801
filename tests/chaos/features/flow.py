"""Jobs that follow others: children, chains, callbacks and hooks."""

import itertools

from tests.chaos.handlers import handler
from tests.chaos.workload import feature

PLAIN = {"handler": "plain"}
PARENTS = [
    *[PLAIN] * 6,
    {"handler": "asynchronous", "payload": {"seconds": 0.02}},
    {"handler": "flaky"},
    {"handler": "transactional", "payload": {"seconds": 0}},
]


@handler()
def on_success(payload, attempt):
    pass


@handler()
def on_burial(payload, attempt):
    pass


@handler()
def on_finish(payload, attempt):
    pass


@handler()
def on_broken_chain(payload, attempt):
    pass


@feature(share=0.02)
def dependencies(work, count):
    parents = work.dispatch(work.random.choices(PARENTS, k=count // 2 + 3))
    few = (work.random.sample(parents, work.random.randint(1, 3)) for _ in range(count // 2))
    work.dispatch([PLAIN | {"after": chosen} for chosen in few])


@feature(share=0.02)
def many_children(work, count):
    """Now and then the parent has a hundred times as many, which is thousands."""
    parent = work.dispatch([{"handler": "flaky"}])
    work.dispatch([PLAIN | {"after": parent}] * count * (100 if work.random.random() < 0.01 else 1))


@feature(share=0.003)
def chains(work, count):
    """The last link is buried, which calls the chain's `catch`."""
    links = [*work.random.choices(PARENTS, k=count), "hopeless"]
    ids = [work.app.chain(links).catch("on_broken_chain").dispatch(conn=work.conn)]
    query = "SELECT child_id FROM queuety.dependency WHERE parent_id = %s"
    while following := work.column(query, ids[-1]):
        ids += following
    assert len(ids) == len(links)
    work.expect_order(itertools.pairwise(ids))
    work.expect(ids[:-1])
    work.expect(ids[-1:], "buried")
    work.expect_follow_up("on_broken_chain", ids[-1])


@feature(share=0.04)
def batches(work, count):
    for has_burial in (False, True):
        members = work.random.choices([*PARENTS, *[PLAIN] * 20], k=count // 2 + 1)
        builder = work.app.create_batch([*members, "hopeless" if has_burial else "plain"])
        builder.then("on_success").catch("on_burial").finally_("on_finish")
        batch = builder.dispatch(conn=work.conn)
        *others, last = work.members(batch)
        work.expect(others)
        work.expect([last], "buried" if has_burial else "completed")
        work.expect_follow_up("on_success", batch, times=int(not has_burial))
        work.expect_follow_up("on_burial", batch, times=int(has_burial))
        work.expect_follow_up("on_finish", batch)


@feature(share=0.001)
def failed_hooks(work, count):
    for id in work.dispatch([{"handler": "with_hook"}] * count, "buried"):
        work.expect_follow_up("failed:with_hook", id)
