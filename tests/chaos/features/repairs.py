"""Jobs that cannot end until an operator has seen to them; see repairing.py.

The operator never touches the jobs that wait for these, so nothing hides one that is left stuck.
"""

import math

from queuety_pg import Bury
from tests.chaos.features.limits import in_group
from tests.chaos.features.order import dispatch_in_order, in_order
from tests.chaos.handlers import handler
from tests.chaos.workload import feature

BROKEN, EDITABLE = "held_limited_broken", "held_editable"
NEVER = 3600
# Each says how a job falls due, and how it fails until its payload has been corrected.
TROUBLES = [
    ({}, "buries"),
    ({"delay": 0.2}, "buries"),
    ({"backoff": [NEVER]}, "fails"),
    ({"backoff": [0.05]}, "fails"),  # It is claimed again and again, so actions race with claims.
    ({"delay": NEVER}, None),
    ({"delay": 0.3}, None),
]


@handler(BROKEN)
@handler(EDITABLE)
def follow_the_payload(payload, attempt):
    attempt.note(event="payload", version=payload.get("version", 0))
    if payload.get("trouble") == "buries":
        raise Bury("until an operator corrects it")
    if payload.get("trouble") == "fails":
        raise ValueError("until an operator corrects it")


def broken(work, case, key=None, **options):
    """`case` is what an operator's filter looks for."""
    timing, trouble = work.random.choice(TROUBLES)
    item = in_order(key, BROKEN) if key else {"handler": BROKEN, "payload": {"uses": {}}}
    item["payload"] |= {"case": case, "trouble": trouble, "name": work.random.getrandbits(48)}
    if work.random.random() < 0.3:
        group, limit = in_group(work)
        item["payload"]["uses"][group] = 1
        item |= limit
    return item | timing | options


@feature(share=0.006)
def broken_jobs(work, count):
    """A line, a batch and a unique job, with children and grandchildren."""
    for _ in range(math.ceil(count / 13)):
        case = work.random.getrandbits(48)
        key, on_burial = f"case {case}", work.random.choice(["hold", "hold", "continue"])
        line = [broken(work, case, key, on_burial=on_burial), in_order(key, "held_and_limited")]
        parents = dispatch_in_order(work, line * 2)[::2]

        members = [broken(work, case), broken(work, case), {"handler": "plain"}]
        batch = work.app.create_batch(members).finally_("on_finish").dispatch(conn=work.conn)
        work.expect(ids := work.members(batch))
        work.expect_follow_up("on_finish", batch)

        parents += ids[:2] + work.dispatch([broken(work, case, is_unique=True)])
        child = work.dispatch([broken(work, case, after=work.random.sample(parents, 1))])
        few = [child, work.random.sample(parents, 1), work.random.sample(parents, 2)]
        children = work.dispatch([{"handler": "held", "after": chosen} for chosen in few])
        work.dispatch([{"handler": "held", "after": children[:1]}])
