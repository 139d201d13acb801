"""Jobs with steps. workflows.py follows their plans, and errands.py signals and cancels them."""

import itertools

from queuety_pg import Bury
from tests.chaos.features.limits import in_group
from tests.chaos.features.order import any_job, dispatch_in_order, in_order, some_key
from tests.chaos.features.results import value_for
from tests.chaos.handlers import handler
from tests.chaos.workflows import AsyncWorkflow, Workflow
from tests.chaos.workload import feature

NOT_INLINE = 10_000  # bytes, which is too many for a page of steps
CHILD = {"handler": "returns_to_its_parent"}
FOR_EVER = ["receive", "never sent", 1]


def follow_plan(payload, attempt):
    Workflow(payload, attempt).follow(payload["plan"])


# The checks and the operator tell these apart by their names.
for kind in [
    "workflow",
    "limited_workflow",
    "held_workflow",
    "expiring_workflow",
    "retried_workflow",
]:
    handler(name=kind)(follow_plan)


@handler()
async def async_workflow(payload, attempt):
    await AsyncWorkflow(payload, attempt).follow(payload["plan"])


@handler()
def returns_to_its_parent(payload, attempt):
    if attempt.number <= payload.get("burials", 0):
        raise Bury("until its parent is retried")
    return [*value_for(attempt, payload.get("size", 10)), payload["place"]]


def following(plan, handler="workflow", **options):
    return {"handler": handler, "payload": {"plan": plan}, **options}


def soon(work):
    """From well within a job's attempt to well after its suspension."""
    return work.random.choice([0.001, 0.02, 0.1, 0.4]) * work.random.uniform(0.5, 1.5)


def a_step(work, name):
    return [["step", name, work.random.choice([10, 10, NOT_INLINE])]]


def a_write(work, name):
    return [["write", name]]


def a_sleep(work, name):
    return [["sleep", name, soon(work)]]


def some_signals(work, name):
    """They come early, late, or close to a timeout. Some are never received."""
    numbers = range(1, work.random.randint(1, 3) + 1)
    errands = [{"signal": name, "number": number, "delay": soon(work)} for number in numbers]
    if work.random.random() < 0.3:  # Not always, since it would make up for a lost wake-up.
        errands.append({"signal": f"unheard {name}", "number": 1, "delay": 5 * soon(work)})
    receives = [["receive", name, n, work.random.choice([None, soon(work)])] for n in numbers]
    return [["write", f"ask for {name}", errands], *receives]


def some_children(work, name):
    kinds = [
        CHILD,
        CHILD | {"priority": 3},
        CHILD | {"delay": soon(work)},
        CHILD | {"payload": {"size": NOT_INLINE}},
        following([*a_sleep(work, "nap"), *a_write(work, "write")]),
        CHILD | {"payload": {"burials": 100}},
        cancelled_while(work, FOR_EVER),
    ]
    children = work.random.choices(kinds, [6, 6, 4, 2, 2, 1, 1], k=work.random.randint(1, 3))
    return [["run", name, children]]


def any_parts(work, count):
    parts = work.random.choices([a_step, a_write, a_sleep, some_signals, some_children], k=count)
    return [part(work, f"part {number}") for number, part in enumerate(parts)]


def any_plan(work, parts):
    return list(itertools.chain(*any_parts(work, parts)))


def cancelled_while(work, wait):
    return following([["write", "give up", [{"delay": soon(work)}]], wait], "held_workflow")


@feature(share=0.004)
def workflows(work, count):
    for _ in range(count):
        payload = {"plan": any_plan(work, 4), "lingers": work.random.choice([0, 0.05])}
        work.mix([{"handler": "workflow", "payload": payload}])


@feature(share=0.002)
def steps_at_once(work, count):
    for _ in range(count):
        work.mix([following([["gather", *any_parts(work, 4)], ["step", "last"]], "async_workflow")])


@feature(share=0.001)
def workflows_in_groups_and_lines(work, count):
    for _ in range(count):
        group, options = in_group(work)
        key = some_key(work, count, "key with steps")
        item = in_order(key, "limited_workflow", [group], **options)
        item["payload"]["plan"] = any_plan(work, 2)
        dispatch_in_order(work, [item, any_job(work, key)])


@feature(share=0.001)
def cancelled_workflows(work, count):
    """Their children would never end by themselves."""
    children = [CHILD, following([FOR_EVER], "held_workflow"), {"handler": "held", "delay": 3600}]
    children.append(following([["run", "grandchildren", children[1:]]], "held_workflow"))
    waits = [FOR_EVER, ["sleep", "a day", 86400], *[["run", "children", children]] * 2]
    items = [cancelled_while(work, work.random.choice(waits)) for _ in range(count)]
    work.dispatch(items, "cancelled")


@feature(share=0.001)
def retried_workflows(work, count):
    """An operator retries each: from one of its steps, or after a child's burial has buried it."""
    children = [CHILD, CHILD | {"payload": {"burials": 1}}]
    for _ in range(count):
        parts = [a_step, a_write, a_sleep, some_children]
        plan = [call for n, part in enumerate(parts) for call in part(work, f"part {n}")]
        plan.append(work.random.choice([["need_permission"], ["run", "uncaught", children, False]]))
        work.mix([following([*plan, ["write", "last"]], "retried_workflow")])


@feature(share=0.001)
def expiring_workflows(work, count):
    """Each may expire before its first step, but not in its sleep."""
    plan = [["step", "first"], ["sleep", "past the deadline", 1]]
    work.dispatch([following(plan, "expiring_workflow", expires_in=0.5, priority=3)] * count, None)


DEADLY_PLAN = [
    ["step", "step"],
    ["sleep", "sleep", 0.3],
    ["write", "write", [{"signal": "answer", "number": 1, "delay": 0.3}]],
    ["receive", "answer", 1],
    ["run", "run", [CHILD, CHILD]],
]
# Each lies between two of the plan's writes to the database, and none of those gaps is left out.
MOMENTS = [
    ["inside", "step"],
    ["after", "step"],
    ["suspending", "sleep"],
    ["after", "sleep"],
    ["before the commit", "write"],
    ["after", "write"],
    ["suspending", "answer 1"],
    ["after", "answer 1"],
    ["suspending", "run"],
    ["after", "run"],
]


def dying_at(moment):
    return {
        "handler": "workflow",
        "payload": {"plan": DEADLY_PLAN, "dies_at": moment},
        "priority": 3,
    }
