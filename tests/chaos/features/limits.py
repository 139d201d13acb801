"""Groups, rate limits, budgets and unique keys.

A job whose handler has `limited` in its name says in its payload what it `uses` of which limit. The
checks go by that and by `chaos.cap`, and so do not rest on how the queue reads its own options.
"""

import asyncio
import time

from tests.chaos.handlers import handler
from tests.chaos.workload import SETUP, feature

GROUPS = {f"group {limit}": limit for limit in (1, 2, 3, 5)}
RATE = (5, 0.1)
QUEUE_BUDGET, GROUP_BUDGET = 12, 8
UNIQUE_KEYS = 20
TOKENS = (30, 0.1)
TENANTS, TENANT_LIMIT, TENANTS_RATE = 200, 2, (15, 0.1)

SETUP += [
    f"SELECT queuety_set_budget({QUEUE_BUDGET}, queue => 'budgeted')",
    f"SELECT queuety_set_budget({GROUP_BUDGET}, concurrency_group => 'budgeted')",
    *(f"INSERT INTO chaos.cap VALUES ('{name}', {most})" for name, most in GROUPS.items()),
    f"""INSERT INTO chaos.cap VALUES
        ('queue budget', {QUEUE_BUDGET}, NULL), ('group budget', {GROUP_BUDGET}, NULL),
        ('shared rate', {RATE[0]}, {RATE[1]}), ('handler rate', {RATE[0]}, {RATE[1]})""",
    f"""INSERT INTO chaos.cap SELECT kind || n, 1
        FROM unnest('{{"unique ", "replaced "}}'::text[]) kind,
            generate_series(1, {UNIQUE_KEYS}) n""",
    f"INSERT INTO chaos.cap VALUES ('tokens', {TOKENS[0]}, {TOKENS[1]})",
    f"INSERT INTO chaos.cap VALUES ('tenants', {TENANTS_RATE[0]}, {TENANTS_RATE[1]})",
    f"""INSERT INTO chaos.cap
        SELECT 'tenant ' || n, {TENANT_LIMIT} FROM generate_series(1, {TENANTS}) n""",
]


@handler()
def limited(payload, attempt):
    time.sleep(0.002)


@handler()
async def limited_async(payload, attempt):
    await asyncio.sleep(0.002)


@handler(rate_limit=RATE)
def limited_by_handler(payload, attempt):
    pass


def job(work, uses, **options):
    name = work.random.choice(["limited", "limited_async"])
    return {"handler": name, "payload": {"uses": uses}, **options}


def in_group(work):
    [name] = work.random.choices(list(GROUPS), GROUPS.values())
    return name, {"concurrency_group": name, "concurrency_limit": GROUPS[name]}


@feature(share=0.01)
def groups(work, count):
    for _ in range(count):
        group, options = in_group(work)
        work.mix([job(work, {group: 1}, **options)])


@feature(share=0.006)
def groups_across_queues_and_priorities(work, count):
    for _ in range(count):
        group, options = in_group(work)
        options["queue"] = work.random.choice(["default", "second", "third"])
        work.mix([job(work, {group: 1}, priority=work.random.randint(0, 3), **options)])


@feature(share=0.006)
def delayed_limited_jobs(work, count):
    """Each may fall due before or after the jobs that its lane already has."""
    for _ in range(count):
        group, options = work.random.choice([in_group, of_a_tenant])(work)
        work.mix([job(work, {group: 1}, delay=work.random.uniform(0, 1.5), **options)])


def of_a_tenant(work):
    name = f"tenant {work.random.randint(1, work.random.choice([3, TENANTS]))}"
    return name, {"concurrency_group": name, "concurrency_limit": TENANT_LIMIT}


@feature(share=0.02)
def tenants_on_a_shared_window(work, count):
    for _ in range(count):
        tenant, options = of_a_tenant(work)
        options |= {"rate_limit": TENANTS_RATE, "rate_key": "tenants"}
        work.mix([job(work, {tenant: 1, "tenants": 1}, **options)])


@feature(share=0.008)
def rate_costs(work, count):
    """The largest cost is above the whole limit."""
    for cost in work.random.choices([1, 4, 12, 45], [8, 6, 3, 1], k=count):
        options = {"rate_limit": TOKENS, "rate_key": "tokens", "rate_cost": cost}
        work.mix([job(work, {"tokens": cost}, **options)])


@feature(share=0.004)
def shared_rate(work, count):
    options = {"rate_limit": RATE, "rate_key": "shared"}
    work.mix([job(work, {"shared rate": 1}, **options) for _ in range(count)])


@feature(share=0.004)
def handler_rate(work, count):
    work.mix([{"handler": "limited_by_handler", "payload": {"uses": {"handler rate": 1}}}] * count)


@feature(share=0.004)
def budgets(work, count):
    for cost in work.random.choices([1, 1, 2, 5], k=count):
        uses, options = {"queue budget": cost}, {"queue": "budgeted", "cost_units": cost}
        if work.random.random() < 0.5:
            uses["group budget"], options["concurrency_group"] = cost, "budgeted"
        work.mix([job(work, uses, **options)])


@feature(share=0.001)
def several_limits(work, count):
    for _ in range(count):
        group, options = in_group(work)
        options |= {"rate_limit": RATE, "rate_key": "shared", "queue": "budgeted"}
        work.mix([job(work, {group: 1, "shared rate": 1, "queue budget": 1}, **options)])


@feature(share=0.003)
def unique_jobs(work, count):
    """There are few keys, so a dispatch often meets a twin that is pending or running."""
    for _ in range(count):
        key = f"unique {work.random.randint(1, UNIQUE_KEYS)}"
        work.dispatch([{"handler": "limited", "payload": {"uses": {key: 1}}, "unique": True}])
        work.conn.commit()


@feature(share=0.003)
def replaced_jobs(work, count):
    """A job must end with the payload of the last dispatch that returned its id."""
    for _ in range(count):
        key = f"replaced {work.random.randint(1, UNIQUE_KEYS)}"
        payload = {"uses": {key: 1}, "revision": work.random.getrandbits(30)}
        id = work.app.dispatch("limited", payload, unique_key=key, replace=True, conn=work.conn)
        work.expect([id], payload=payload)
        work.conn.commit()
