-- The functions that other roles can call.
--
-- An entry point runs as the schema's owner with a fixed search_path. Every other function can be
-- reached only through one, and inherits both. The public queuety_NAME goes with queuety.NAME.

-- `need` is what a caller must be allowed to do. With pins_plans, the function runs under the planner
-- settings in seal.sql.
CREATE OR REPLACE FUNCTION queuety.entry_points()
RETURNS TABLE (name text, need text, pins_plans boolean)
LANGUAGE sql IMMUTABLE AS $$
    SELECT unnest(names::text[]), need, pins_plans FROM (VALUES
        ('{schema_version}', 'connect', false),
        ('{dispatch, dispatch_many, chain, create_batch}', 'dispatch', false),
        ('{receipt_for, was_rolled_back, signal}', 'dispatch', true),
        ('{get_job, get_batch, buried_jobs, inspect, last_failure, waiting_handlers}', 'read', true),
        ('{overview, list_jobs, list_budgets, list_limits, is_published}', 'read', true),
        ('{stats, handler_metrics, vacuum_health, list_schedules}', 'read', false),
        ('{dashboard_schedules, dashboard_notable_schedules}', 'read', false),
        ('{check_installation}', 'read', false),
        ('{waiting_cycles}', 'read', true),
        ('{get_result, parent_results, batch_results, sequence_health}', 'read', true),
        ('{disagreements, schedules_fingerprint, undeclared_schedules}', 'read', false),
        ('{publish_schedules, due_schedules, advance_schedule, advance_schedules, begin_publication,
           renew_publication, declare, apply_declarations}', 'work', true),
        ('{complete_before_result, complete_with_result, reconcile_claims, adopt_suspect}', 'work', true),
        ('{support_steps, store_steps, store_transaction_step, load_steps, step_values, run_children}', 'work', true),
        ('{add_schedule, remove_schedule, prune_schedules}', 'operate', false),
        ('{publish, register_worker, exchange, reconcile, heartbeat, retire_worker, complete, maintain,
           set_retention, pass_rate_limit, throttle_wait, count_exception, try_lock, unlock,
           any_cancelled, complete_many, expire_jobs}',
            'work', true),
        ('{retry, retry_each, retry_buried, cancel, cancel_batch, recover, purge, pause, resume,
           set_budget, set_concurrency_limit, set_rate_limit}', 'operate', true),
        ('{dashboard_activity, dashboard_batches, dashboard_buried_groups, dashboard_buried_jobs,
           dashboard_jobs, dashboard_limits}', 'read', true),
        ('{dashboard_completions, dashboard_failures, find_limits, find_batches}', 'read', true),
        ('{find_jobs, find_job_records, select_jobs, descendants_of, read_backlog}', 'read', true),
        ('{dashboard_actions, dashboard_buried, dashboard_payload_version}', 'read', true),
        ('{retry_from_step, dashboard_retry_matching, dashboard_set_payload}', 'operate', true),
        ('{run_now, set_payload, rerun, skip, discard, act_on_jobs}', 'operate', true),
        ('{run_schedule, pause_schedule, resume_schedule}', 'operate', true),
        ('{skip_next_delay, advance_time}', 'operate', false),
        -- They fire at commit, outside the function that dispatched or ended a job.
        ('{announce_line_change, announce_wake_check, date_signal_at_commit}', 'nobody', true),
        ('{replace_at_commit, set_holder_at_commit}', 'nobody', true),
        ('{announce_at_commit}', 'nobody', false)
    ) AS listed (names, need, pins_plans)
$$;
