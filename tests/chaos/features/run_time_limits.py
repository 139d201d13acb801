"""Limits that are set while the queue runs, and outweigh what jobs carry."""

from tests.chaos.features.limits import job
from tests.chaos.handlers import handler
from tests.chaos.workload import SETUP, feature

LOWERED = 2
MOST, SECONDS = 6, 0.1  # Users change the `changing` limits all the time, but never go above this.

SETUP += [
    f"SELECT queuety_set_concurrency_limit({LOWERED}, 'lowered')",
    f"SELECT queuety_set_rate_limit({MOST}, '{SECONDS} s', rate_key => 'raised')",
    f"SELECT queuety_set_rate_limit({MOST}, '{SECONDS} s', handler => 'limited_at_run_time')",
    f"""INSERT INTO chaos.cap VALUES
        ('lowered', {LOWERED}, NULL), ('changing group', {MOST}, NULL),
        ('raised', {MOST}, {SECONDS}), ('run-time handler', {MOST}, {SECONDS}),
        ('changing rate', {MOST}, {SECONDS})""",
]


@handler()
def limited_at_run_time(payload, attempt):
    pass


@feature(share=0.004)
def lowered_group(work, count):
    for own in work.random.choices([{}, {"concurrency_limit": 50}], k=count):
        work.mix([job(work, {"lowered": 1}, concurrency_group="lowered", **own)])


@feature(share=0.004)
def raised_rate(work, count):
    """At their own limit, these jobs would be stuck."""
    for own in work.random.choices([{}, {"rate_limit": (1, 3600)}], k=count):
        work.mix([job(work, {"raised": 1}, rate_key="raised", **own)])


@feature(share=0.004)
def limit_on_a_plain_handler(work, count):
    uses = {"run-time handler": 1}
    work.mix([{"handler": "limited_at_run_time", "payload": {"uses": uses}}] * count)


@feature(share=0.004)
def changing_limits(work, count):
    group = {"concurrency_group": "changing", "concurrency_limit": MOST // 2}
    rate = {"rate_key": "changing", "rate_limit": (MOST // 2, SECONDS)}
    for cap, options in work.random.choices(
        [("changing group", group), ("changing rate", rate)], k=count
    ):
        work.mix([job(work, {cap: 1}, **options)])
