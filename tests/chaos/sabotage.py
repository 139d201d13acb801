"""Ways to break the queue, each of which one check must notice."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from tests.chaos.features.expiry import deadlines
from tests.chaos.features.limits import groups, tenants_on_a_shared_window
from tests.chaos.features.repairs import broken_jobs
from tests.chaos.features.steps import cancelled_workflows, following, workflows
from tests.chaos.features.timeouts import timeouts
from tests.support.waiting import until


@dataclass
class Sabotage:
    check: str
    sql: str
    # Where a run of everything would seldom meet it, these narrow the run to what does.
    faults: list[str] | None = None
    features: dict[Callable, float] | None = None


def new_body(function, body):
    """SQL that gives a function another body, whatever its parameters are."""
    return f"""DO $do$ BEGIN EXECUTE (
        SELECT format('CREATE OR REPLACE FUNCTION %s(%s) RETURNS %s LANGUAGE plpgsql AS %L',
            oid::regproc, pg_get_function_arguments(oid), pg_get_function_result(oid),
            $body$ BEGIN {body}; END $body$)
        FROM pg_proc WHERE oid = '{function}'::regproc); END $do$"""


def tampering(event, condition, change):
    """SQL for a trigger that changes rows as they are written."""
    return f"""
        CREATE FUNCTION chaos.tamper() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN {change}; RETURN NEW; END $$;
        CREATE TRIGGER tamper BEFORE {event} FOR EACH ROW WHEN ({condition})
        EXECUTE FUNCTION chaos.tamper()"""


def transactions_under_way(work, count):
    """Returns when every worker is likely to have a job inside its transaction."""
    job = {"handler": "transactional", "payload": {"seconds": 1}, "priority": 3}
    ids = work.dispatch([job] * 30)  # as many as the workers have slots
    work.conn.commit()
    unclaimed = "SELECT id FROM queuety.job WHERE id = ANY (%s) AND claim IS NULL"
    until(lambda: not work.column(unclaimed, ids))
    time.sleep(0.3)


def steps_without_waits(work, count):
    work.mix([following([["write", "write"]])] * count)


MANY_WORKFLOWS, MANY_REPAIRS = {workflows: 0.05}, {broken_jobs: 0.1}
SABOTAGES = {
    "no-token-check": Sabotage(
        "duplicated_effects",
        new_body(
            "queuety.complete_alone",
            "PERFORM queuety.archive("
            "ARRAY(SELECT ctid FROM queuety.job WHERE id = job_id FOR UPDATE), NULL)",
        ),
        # Only a worker that comes back from a freeze has stale tokens to use.
        faults=["stop_worker"],
        features={transactions_under_way: 0},
    ),
    "no-limits": Sabotage(
        "exceeded_limits", new_body("queuety.running_in_group", "RETURN"), features={groups: 0.2}
    ),
    "no-rate-limits": Sabotage(
        "exceeded_limits",
        new_body("queuety.enter_windows", "RETURN"),
        features={tenants_on_a_shared_window: 0.2},
    ),
    "no-order": Sabotage(
        "out_of_order",
        new_body(
            "queuety.join_lines",
            "UPDATE queuety.job SET waiting_for = waiting_for - 1 WHERE id = ANY (job_ids); "
            "PERFORM queuety.note_arrivals(job_ids)",
        ),
    ),
    "no-holding": Sabotage("out_of_order", new_body("queuety.holds_line", "RETURN false")),
    "retry-at-timeout": Sabotage(
        "overlaps",
        tampering(
            "UPDATE ON queuety.job",
            "NEW.verdict = 'overdue'",
            "NEW.claim := NULL; NEW.worker_id := NULL; NEW.verdict := NULL; "
            "PERFORM queuety.announce(NULL)",
        ),
        features={timeouts: 0.01},
    ),
    "cut-results": Sabotage(
        "wrong_results",
        tampering(
            "INSERT ON queuety.history",
            "length(NEW.result::text) > 100000",
            "NEW.result := to_jsonb(left(NEW.result::text, 100000))",
        ),
    ),
    "no-wait-for-results": Sabotage(
        "wrong_results",
        new_body("queuety.complete_before_result", "PERFORM queuety.complete(job_id, claim)"),
    ),
    "wait-for-batch": Sabotage(
        "idle_workers",
        tampering(
            "INSERT ON queuety.history",
            "NEW.batch_id IS NOT NULL",
            "PERFORM FROM queuety.batch WHERE id = NEW.batch_id FOR UPDATE",
        ),
        faults=["leave_open"],
    ),
    "late-deadlines": Sabotage(
        "wrong_expiry",
        tampering(
            "INSERT ON queuety.job",
            "NEW.options ? 'expires_at'",
            "NEW.options := queuety.with_deadline("
            "NEW.options, queuety.deadline_in(NEW.options) + '2 s')",
        ),
        features={deadlines: 0.2},
    ),
    "forgetful-replays": Sabotage(
        "repeated_steps",
        tampering(
            "UPDATE ON queuety.job",
            "NEW.options ? 'waits'",
            "DELETE FROM queuety.step WHERE job_id = NEW.id AND kind = 'step'",
        ),
        features=MANY_WORKFLOWS,
    ),
    "unstored-transactions": Sabotage(
        "wrong_step_writes",
        new_body("queuety.store_transaction_step", "RETURN 100"),
        features={steps_without_waits: 0.02},
    ),
    "changed-values": Sabotage(
        "wrong_replays",
        tampering("INSERT ON queuety.step", "NEW.kind = 'step'", "NEW.result := '[]'"),
        features=MANY_WORKFLOWS,
    ),
    "newest-signal-first": Sabotage(
        "wrong_signals",
        tampering("INSERT ON queuety.signal", "true", "NEW.number := NEW.number - 2"),
        features=MANY_WORKFLOWS,
    ),
    "signals-dated-at-sending": Sabotage(
        "wrong_signals",
        new_body("queuety.date_signal_at_commit", "RETURN NULL"),
        features=MANY_WORKFLOWS,
    ),
    "short-sleeps": Sabotage(
        "early_wakes",
        tampering(
            "INSERT ON queuety.step",
            "NEW.kind = 'sleep'",
            "NEW.deadline := NEW.deadline - '0.1 s'::interval",
        ),
        features=MANY_WORKFLOWS,
    ),
    "no-check-at-suspension": Sabotage(
        "missed_wakes",
        tampering(
            "INSERT ON queuety.wake_check",
            "strpos(current_query(), 'exchange') > 0",
            # An age of 0 or less takes in the row versions of our own subtransactions.
            "IF (SELECT options ? 'waits' AND age(xmin) <= 0 FROM queuety.job "
            "WHERE id = NEW.job_id) THEN RETURN NULL; END IF",
        ),
        features=MANY_WORKFLOWS,
    ),
    "no-cancelling-children": Sabotage(
        "missed_wakes",
        tampering("INSERT ON queuety.run", "true", "NEW.last_uncancelled := 0"),
        features={cancelled_workflows: 0.03},
    ),
    "children-twice": Sabotage(
        "wrong_children",
        new_body("queuety.check_children", "PERFORM queuety.enqueue_items($2, NULL, $1)"),
        features=MANY_WORKFLOWS,
    ),
    "no-forgetting": Sabotage(
        "leftovers", new_body("queuety.forget_steps", "RETURN"), features=MANY_WORKFLOWS
    ),
    "no-skipping": Sabotage(
        "wrong_repairs", new_body("queuety.skip_locked", "RETURN"), features=MANY_REPAIRS
    ),
    "no-discarding": Sabotage(
        "wrong_repairs", new_body("queuety.discard_locked", "RETURN"), features=MANY_REPAIRS
    ),
    "no-editing": Sabotage(
        "wrong_repairs",
        tampering("UPDATE ON queuety.job", "NEW.payload ? 'version'", "NEW.payload := OLD.payload"),
        features=MANY_REPAIRS,
    ),
    "lines-stay-held": Sabotage(
        "stuck", new_body("queuety.free_held_lines", "RETURN"), features=MANY_REPAIRS
    ),
    "no-recounting": Sabotage(
        "wrong_counts", new_body("queuety.recount_members", "RETURN"), features=MANY_REPAIRS
    ),
    "no-hooks": Sabotage("wrong_follow_ups", new_body("queuety.enqueue_hooks", "RETURN NULL")),
    "failing-maintenance": Sabotage("errors", new_body("queuety.maintain", "RETURN 1 / 0")),
}
