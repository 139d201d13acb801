-- A worker's one round trip: report on jobs, claim the next ones, learn when to come back.

-- Returns the seconds until another claim is worth making, or NULL for "when notified". It also keeps
-- the worker's asleep_since, by the rules in base/waking.sql. is_settled says that every dispatch which
-- missed that mark has committed, so that this claim has seen its job.
CREATE OR REPLACE FUNCTION queuety.plan_next_claim(
    worker queuety.worker, round queuety.claim_round, is_settled boolean
) RETURNS float8
LANGUAGE plpgsql AS $$
DECLARE
    -- A worker that gets one job at a time stays marked as asleep. One that gets more is marked as
    -- awake, so that dispatchers stop sending notifications.
    is_asleep CONSTANT boolean := cardinality(round.picked) < least(round.wanted, 2);
BEGIN
    IF is_asleep <> (worker.asleep_since IS NOT NULL) THEN
        UPDATE queuety.worker w SET asleep_since = CASE WHEN is_asleep THEN round.at END, seen_at = round.at
        WHERE w.id = worker.id;
        RETURN 0;
    END IF;
    RETURN CASE WHEN NOT is_asleep OR round.used_bookmark THEN 0 ELSE least(
        extract(epoch FROM round.wake_at - round.at),
        CASE WHEN round.is_contended THEN 0.005 END,
        CASE WHEN NOT is_settled THEN least(extract(epoch FROM round.at - worker.asleep_since), 0.5) END
    ) END;
END $$;

CREATE OR REPLACE FUNCTION queuety.exchange(
    worker_id bigint, slots int, look_ahead int = 0, cursor jsonb = NULL,
    completed bigint[] = '{}', claims bigint[] = '{}', microseconds bigint[] = '{}',
    results jsonb = NULL, reports jsonb = '[]'
) RETURNS json
LANGUAGE plpgsql AS $$
DECLARE
    worker CONSTANT queuety.worker := queuety.lock_worker(worker_id);
    is_settled boolean := false;
    newest_id bigint;
    deferred bigint[] := '{}';
    buried bigint[] := '{}';
    deferred_work_at timestamptz;
    lines record;
    runs_steps boolean;
    woken record;
    ready_ids bigint[];
    due_at timestamptz;
    kept record;
    round queuety.claim_round;
    token bigint;
    claimed record;
    jobs json := '[]';
    created_at json := '[]';
    steps json;
    wait float8;
    news text;
    ignored text;
BEGIN
    IF jsonb_typeof(cursor -> 'start_within') <> 'number' OR cursor -> 'start_within' NOT BETWEEN '0' AND '60' THEN
        PERFORM queuety.refuse(format('start_within must be 0 to 60 seconds, got %s', cursor -> 'start_within'));
    END IF;
    -- This wait comes first, while we hold no lock that those dispatchers could be waiting for.
    IF worker.asleep_since IS NOT NULL THEN
        is_settled := coalesce((cursor ->> 'settled')::timestamptz = worker.asleep_since, false)
            OR queuety.outwait_quiet_commits();
    END IF;

    IF completed <> '{}' OR reports <> '[]' THEN
        newest_id := pg_sequence_last_value('queuety.job_id');
        ignored := set_config('queuety.holds_news', 'on', true);
        SELECT * INTO deferred, buried
        FROM queuety.finish(completed, claims, microseconds, results, reports, worker.backoff);
        news := current_setting('queuety.news', true);
        ignored := set_config('queuety.holds_news', '', true) || set_config('queuety.news', '', true);
    END IF;
    IF (cursor ? 'joins_team') <> (cursor ? 'team') THEN
        cursor := queuety.change_membership(worker, cursor);
    END IF;
    deferred_work_at := queuety.do_deferred_work();
    lines := queuety.advance_lines(cursor);
    ready_ids := lines.ready_ids;
    due_at := lines.due_at;

    round := queuety.begin_round(worker.handlers, slots, slots + look_ahead, lines.cursor);
    runs_steps := round.lanes_with_steps IS NOT NULL AND queuety.supports_steps(worker.id);
    IF runs_steps THEN
        round := queuety.add_step_lanes(round);
        woken := queuety.wake_waiting_jobs(round.cursor, round.at);
        round.cursor := woken.cursor;
        ready_ids := ready_ids || woken.ready_ids;
        due_at := least(due_at, woken.due_at);
    END IF;
    deferred_work_at := least(deferred_work_at, due_at);
    IF deferred_work_at IS NOT NULL THEN  -- with a pause, in case another worker is doing it
        round.wake_at := least(round.wake_at, greatest(deferred_work_at, round.at + '2 ms'));
    END IF;
    IF round.wanted > 0 THEN
        round := queuety.pick(round, worker.queues);
        -- A worker that has limited jobs to run keeps its bookmarks in the directory until they expire.
        round.used_bookmark := round.used_bookmark OR (round.lanes_marked_until IS NOT NULL AND round.picked = '{}');
        round.wake_at := least(round.wake_at, round.lanes_marked_until);
    END IF;
    IF round.used_bookmark AND cardinality(round.picked) < round.wanted AND round.cursor ? 'lines' THEN
        kept := queuety.keep_bookmarks(round, deferred_work_at);
        round := kept.round;
        deferred_work_at := kept.due_at;
    END IF;
    wait := queuety.plan_next_claim(worker, round, is_settled);
    IF round.used_bookmark AND cardinality(round.picked) < round.wanted THEN
        round.cursor := round.cursor - 'bookmarks';  -- so that it scans from the front before it sleeps
    END IF;
    IF round.cursor ? 'answers' THEN
        round.cursor := queuety.answer_team(worker.id, round);
    END IF;
    IF news <> '' THEN
        -- A worker that holds jobs will report again, or else its recovery will wake the team.
        PERFORM queuety.send_held_news(news, worker.id, CASE
            WHEN queuety.saw_everything(round) AND round.picked <> '{}' THEN round.cursor ->> 'team' END);
    END IF;
    IF buried <> '{}' THEN
        round.picked := queuety.pick_hooks(round, buried, newest_id) || round.picked;
    END IF;

    IF round.picked <> '{}' THEN
        IF queuety.stores_any_bytes() THEN
            PERFORM queuety.bury_unreadable(round.picked);
        END IF;
        IF runs_steps THEN
            steps := queuety.first_pages(round.picked);
        END IF;
        token := queuety.new_token();
        claimed := queuety.claim_picked(round, worker, token);
        jobs := claimed.jobs;
        created_at := claimed.created_at;
        -- A worker of version 0.1 is sent its reply before the commit. If a large one filled its socket
        -- while it was frozen, we would hold our locks for as long as it stayed so.
        PERFORM set_config('tcp_user_timeout',
            (extract(epoch FROM least(worker.stale_timeout, '1 hour')) * 1000)::int::text, true)
        WHERE round.picked_bytes + 100 * cardinality(round.picked) + coalesce(octet_length(steps::text), 0) > 65536;
    END IF;
    -- A claim that picked nothing writes them too, or it would repeat a slow count while a limit stays full.
    IF round.listed_groups IS NOT NULL OR round.listed_queues IS NOT NULL THEN
        PERFORM queuety.write_running_lists(round);
    END IF;
    IF ready_ids IS NOT NULL OR due_at IS NOT NULL THEN
        PERFORM queuety.hand_over(worker.id, ready_ids, due_at);
    END IF;
    RETURN json_build_object(
        'claim', token, 'jobs', jobs, 'created_at', created_at, 'steps', steps,
        'deferred', deferred, 'wait', wait, 'blocked', round.is_blocked,
        'exhausted', cardinality(round.picked) < round.wanted AND deferred_work_at IS NULL
            AND round.lanes_marked_until IS NULL
            AND NOT (round.used_bookmark OR round.is_contended OR round.is_blocked),
        'must_start_soon', round.has_timed_jobs,
        'team', round.cursor -> 'team',
        'due_at', CASE WHEN wait = extract(epoch FROM round.wake_at - round.at)::float8
            THEN extract(epoch FROM round.wake_at) END,
        'cursor', (round.cursor - '{start_within, joins_team}'::text[])  -- these hold for one call
            || jsonb_build_object('settled', CASE WHEN is_settled THEN worker.asleep_since END));
END $$;
