"""Jobs with deadlines. Each payload repeats its job's expires_in, for the check to go by."""

from tests.chaos.handlers import handler
from tests.chaos.workload import feature

LIFETIME = 1


@handler()
def perishable(payload, attempt):
    pass


@handler(expires_in=LIFETIME, backoff=[0.2])
def perishable_and_failing(payload, attempt):
    raise ValueError("it is retried until it expires")


def lasting(seconds, **options):
    item = {"handler": "perishable", "payload": {"lifetime": seconds}, "expires_in": seconds}
    return item | options


@feature(share=0.02)
def deadlines(work, count):
    """Most are close to the time that a job waits, so that they race with claims."""
    kinds = [
        {},
        {"priority": 2},
        {"concurrency_group": "perishable", "concurrency_limit": 2},
        {"order_key": "perishable"},
    ]
    choose = work.random.choice
    racing = [lasting(choose([0.01, 0.1, 0.5, 2]), **choose(kinds)) for _ in range(count)]
    work.dispatch(racing, None)
    work.dispatch([lasting(3600, **choose(kinds))])

    failing = {"handler": "perishable_and_failing", "payload": {"lifetime": LIFETIME}}
    unserved = lasting(LIFETIME, handler="perishable_and_unknown")
    [parent, _] = work.dispatch([unserved, failing], "cancelled")
    work.expect([work.app.dispatch("plain", after=parent, conn=work.conn)], "cancelled")
