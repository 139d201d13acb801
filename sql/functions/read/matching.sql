-- Finding the jobs that match a filter, newest first. An index for each key of a filter would slow every job
-- down, so a call reads a bounded piece of the jobs and says where to go on.
--
-- A job keeps its id as it moves between job and history. A call is STABLE, so it reads both tables in one
-- snapshot, and the next call starts at the id where it stopped. No job is therefore missed or found twice.

-- The ids of the oldest and the newest job. History goes first, so that the lookup in job passes none of the
-- dead entries that finished jobs have left there.
CREATE OR REPLACE FUNCTION queuety.oldest_job_id() RETURNS bigint
LANGUAGE sql STABLE AS $$
    SELECT coalesce(
        (SELECT j.id FROM queuety.job j WHERE j.id < coalesce(finished.id, 9223372036854775807) ORDER BY j.id LIMIT 1),
        finished.id)
    FROM (SELECT (SELECT h.id FROM queuety.history h ORDER BY h.id LIMIT 1) OFFSET 0) finished (id)
$$;

CREATE OR REPLACE FUNCTION queuety.newest_job_id() RETURNS bigint
LANGUAGE sql STABLE AS $$
    SELECT coalesce(
        (SELECT j.id FROM queuety.job j WHERE j.id > coalesce(finished.id, 0) ORDER BY j.id DESC LIMIT 1), finished.id)
    FROM (SELECT (SELECT h.id FROM queuety.history h ORDER BY h.id DESC LIMIT 1) OFFSET 0) finished (id)
$$;

-- What a filter can ask about, for every job. The planner inlines this, and reads only what its caller needs.
-- Only the view knows of the replacements that our own transaction has yet to write.
CREATE OR REPLACE FUNCTION queuety.searchable_jobs()
RETURNS TABLE (
    id bigint, is_finished boolean, status text, queue text, handler text, batch_id bigint, options jsonb,
    last_error text, waiting_for int, available_at timestamptz, payload jsonb)
LANGUAGE sql STABLE AS $$
    SELECT j.id, false, CASE WHEN j.claim IS NULL THEN 'pending' ELSE 'processing' END, j.queue, j.handler,
        j.batch_id, j.options, j.last_error, j.waiting_for,
        CASE WHEN j.unique_key IS NOT NULL AND current_setting('queuety.replacer', true) <> ''
            THEN (SELECT v.available_at FROM queuety.jobs v WHERE v.id = j.id LIMIT 1) ELSE j.available_at END,
        CASE WHEN j.unique_key IS NOT NULL AND current_setting('queuety.replacer', true) <> ''
            THEN (SELECT v.payload FROM queuety.jobs v WHERE v.id = j.id LIMIT 1) ELSE j.payload END
    FROM queuety.job j
    UNION ALL
    SELECT h.id, true, h.status, h.queue, h.handler, h.batch_id, h.options, h.last_error, 0, h.available_at, h.payload
    FROM queuety.history h
$$;

-- Candidates from an index that workers need anyway, newest first. Every match with an id from `down_to` to
-- `highest` is among them. Both results are NULL if no index fits the filter.
CREATE OR REPLACE FUNCTION queuety.indexed_candidates(
    filter jsonb, statuses text[], highest bigint, most int, OUT ids bigint[], OUT down_to bigint
)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    queues text[];
    per_queue int;
BEGIN
    IF NOT statuses <@ '{processing, buried}' THEN
        RETURN;
    ELSIF 'buried' = ANY (statuses) THEN
        queues := CASE WHEN filter ? 'queue' THEN ARRAY[filter ->> 'queue'] ELSE queuety.buried_queues() END;
        per_queue := 1 + greatest(10000, least(50000, most::bigint * cardinality(queues))) / greatest(cardinality(queues), 1);
    END IF;

    WITH buried AS MATERIALIZED (
        SELECT ARRAY(
            SELECT h.id FROM queuety.history h
            -- Written as a range, or the planner might walk the primary key.
            WHERE h.status = 'buried' AND h.queue >= name AND (h.queue, h.id) <= (name, highest)
            ORDER BY h.queue DESC, h.id DESC LIMIT per_queue) AS newest
        FROM unnest(queues) name
    ), cut AS MATERIALIZED (
        SELECT coalesce(max(b.newest[per_queue]), 0) AS id FROM buried b
    )
    SELECT cut.id, ARRAY(
        SELECT found.id FROM (
            SELECT unnest(b.newest) FROM buried b
            UNION ALL
            (SELECT j.id FROM queuety.job j WHERE 'processing' = ANY (statuses) AND j.worker_id IS NOT NULL OFFSET 0)
        ) found (id)
        WHERE found.id BETWEEN cut.id AND highest ORDER BY found.id DESC)
    INTO down_to, ids FROM cut;
END $$;

-- The index entries that our transaction has followed to jobs that had moved or were deleted. While an old snapshot
-- is open there may be millions, each about as costly as a job.
CREATE OR REPLACE FUNCTION queuety.dead_jobs_read() RETURNS bigint
LANGUAGE sql AS $$
    SELECT queuety.dead_entries_read('queuety.job_pkey') + queuety.dead_entries_read('queuety.history_pkey')
$$;

-- Whether a call has done enough. A job costs about as much as 200 bytes of payload. The clock cuts a piece
-- short on a slow disk, but never a small one, so that a small queue is always searched in one call.
CREATE OR REPLACE FUNCTION queuety.is_piece_over(jobs bigint, bytes bigint, started_at timestamptz) RETURNS boolean
LANGUAGE sql AS $$
    SELECT jobs * 200 + bytes >= CASE WHEN clock_timestamp() > started_at + '80 ms' THEN 2000000 ELSE 20000000 END
$$;

-- Up to `most` matching ids below before_id. `next_before` is the before_id to go on with, or NULL at the end, so
-- a piece can be short, or empty, and yet not be the last. `searched` counts the jobs that it has passed.
--
-- It reads 1,000 jobs a statement. What a compressed payload costs shows only once it is unpacked, so the
-- statement leaves large jobs undecided, and they are then read one at a time.
CREATE OR REPLACE FUNCTION queuety.match_jobs(
    filter jsonb, before_id bigint, most int, OUT ids bigint[], OUT next_before bigint, OUT searched bigint
)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    started_at CONSTANT timestamptz := clock_timestamp();
    step_size CONSTANT int := 1000;
    large_bytes CONSTANT int := 2048;
    statuses text[];
    is_any_status boolean;           -- these two spare each job the tests of keys that were not given
    is_content_only boolean;
    wanted record;
    content record;
    indexed record;
    lowest bigint := 1;
    highest bigint;                  -- the next step starts here
    step_end bigint;
    step_ids bigint[];               -- NULL unless the step's jobs come from an index
    taken int := 0;                  -- of indexed.ids
    width numeric := 2 * step_size;  -- of the next step, in ids
    step record;
    large record;
    bytes bigint := 0;
    dead bigint := 0;
    step_dead bigint;
BEGIN
    PERFORM queuety.check_filter(filter);
    PERFORM queuety.refuse(format('most must be from 1 to 100000, got %s', coalesce(most::text, 'NULL')))
    WHERE (most BETWEEN 1 AND 100000) IS NOT true;
    statuses := queuety.filter_statuses(filter);
    is_any_status := cardinality(statuses) = 5;
    is_content_only := filter - '{status, payload, search, error}'::text[] = '{}';
    content := queuety.content_tests(filter);
    SELECT f.*, queuety.handlers_with('concurrency_group', f.group) AS group_handlers,
        queuety.handlers_with('rate_key', f.rate_key) AS rate_key_handlers,
        (SELECT h.settings FROM queuety.handler h WHERE h.name = f.rate_handler) AS rate_handler_settings,
        queuety.is_set_at_run_time('window', queuety.window_key(f.rate_handler, NULL)) AS is_rate_overridden,
        CASE WHEN f.state IN ('due', 'delayed', 'blocked') THEN queuety.unreleased_ids() END AS unreleased_ids,
        statuses && '{pending, processing}' AS unfinished, statuses && '{completed, buried, cancelled}' AS finished,
        filter ?| '{payload, search}' AS reads_payload, filter ?| '{error, search}' AS reads_error
    INTO wanted FROM jsonb_to_record(filter) f (
        queue text, handler text, batch_id bigint, "group" text, rate_key text, order_key text, schedule text,
        state text, failed boolean, error_is text, rate_handler text);

    highest := least(greatest(coalesce(before_id, 9223372036854775807), 1) - 1, coalesce(queuety.newest_job_id(), 0));
    IF EXISTS (SELECT FROM queuety.batch b WHERE b.id = wanted.batch_id) THEN
        SELECT coalesce(b.first_job_id, 1), least(coalesce(b.last_job_id, 0), highest) INTO lowest, highest
        FROM queuety.batch b WHERE b.id = wanted.batch_id;
    END IF;
    indexed := queuety.indexed_candidates(filter, statuses, highest, most);
    ids := '{}';
    searched := 0;

    <<steps>>
    WHILE highest >= lowest AND cardinality(ids) <= most LOOP
        EXIT WHEN queuety.is_piece_over(searched + dead, bytes, started_at);
        IF highest >= indexed.down_to THEN
            step_ids := indexed.ids[taken + 1 : taken + step_size];
            taken := taken + step_size;
            step_end := coalesce(indexed.ids[taken], indexed.down_to);
        ELSE
            -- Without an end, each step would pass all the dead entries below it in a table that has no more jobs.
            step_ids := NULL;
            step_end := greatest(highest - width + 1, lowest);
        END IF;

        step_dead := queuety.dead_jobs_read();
        SELECT count(*) AS jobs, min(s.id) AS last_id, coalesce(sum(s.small_bytes), 0) AS bytes,
            array_agg(s.id) FILTER (WHERE s.is_candidate AND CASE WHEN s.small_bytes IS NOT NULL THEN
                queuety.has_content(s.payload, s.last_error, content.contained, content.search_patterns,
                    content.search_regex, content.error_patterns, content.error_regex) END) AS matched_ids,
            array_agg(s.id) FILTER (WHERE s.is_candidate AND s.small_bytes IS NULL) AS large_ids
        INTO step FROM (
            SELECT j.id, j.payload, j.last_error,
                (is_any_status OR j.status = ANY (statuses)) AND (is_content_only OR
                    (wanted.queue IS NULL OR j.queue = wanted.queue)
                    AND (wanted.handler IS NULL OR j.handler = wanted.handler)
                    AND (wanted.batch_id IS NULL OR j.batch_id = wanted.batch_id)
                    AND (wanted.failed IS NULL OR (j.last_error IS NOT NULL) = wanted.failed)
                    AND (wanted.error_is IS NULL OR wanted.error_is IN (
                        substr(coalesce(j.last_error, ''), 1, 200), split_part(substr(j.last_error, 1, 200), ': ', 1)))
                    AND (wanted.order_key IS NULL OR j.options ->> 'order_key' = wanted.order_key)
                    AND (wanted.schedule IS NULL OR j.options ->> 'schedule' = wanted.schedule)
                    AND (wanted.group IS NULL OR coalesce(
                        j.options ->> 'concurrency_group' = wanted.group, j.handler = ANY (wanted.group_handlers)))
                    AND (wanted.rate_key IS NULL OR coalesce(
                        j.options ->> 'rate_key' = wanted.rate_key, j.handler = ANY (wanted.rate_key_handlers)))
                    AND (wanted.rate_handler IS NULL OR j.handler = wanted.rate_handler
                        AND queuety.has_handler_rate(j.options, wanted.rate_handler_settings, wanted.is_rate_overridden))
                    AND (wanted.state IS NULL OR wanted.state = queuety.pending_state(
                        j.options, j.waiting_for, j.available_at, wanted.unreleased_ids ? j.id::text))) AS is_candidate,
                CASE WHEN NOT wanted.reads_payload THEN 0
                    WHEN NOT queuety.is_large(j.payload) THEN pg_column_size(j.payload) END
                + CASE WHEN j.last_error IS NULL OR NOT wanted.reads_error THEN 0
                    WHEN octet_length(j.last_error) <= large_bytes THEN octet_length(j.last_error) END AS small_bytes
            FROM (
                (SELECT * FROM queuety.searchable_jobs() j
                 WHERE step_ids IS NULL AND j.id BETWEEN step_end AND highest
                     AND CASE WHEN j.is_finished THEN wanted.finished ELSE wanted.unfinished END
                 ORDER BY j.id DESC LIMIT step_size)
                UNION ALL
                SELECT * FROM queuety.searchable_jobs() j
                WHERE step_ids IS NOT NULL AND j.id = ANY (step_ids)
                    AND CASE WHEN j.is_finished THEN wanted.finished ELSE wanted.unfinished END
            ) j OFFSET 0) s;

        step_dead := queuety.dead_jobs_read() - step_dead;
        dead := dead + step_dead;
        ids := ids || step.matched_ids;
        bytes := bytes + step.bytes;
        FOR large IN SELECT id FROM unnest(step.large_ids) id ORDER BY id DESC LOOP
            SELECT large.id, coalesce(pg_column_size(j.payload), 0) + coalesce(octet_length(j.last_error), 0) AS bytes,
                queuety.has_content(j.payload, j.last_error, content.contained, content.search_patterns,
                    content.search_regex, content.error_patterns, content.error_regex) AS is_match
            INTO large FROM (
                SELECT CASE WHEN wanted.reads_payload THEN queuety.unpacked(own.payload) END AS payload, own.last_error
                FROM queuety.searchable_jobs() own WHERE own.id = large.id LIMIT 1) j;
            IF large.is_match THEN
                ids := ids || large.id;
            END IF;
            bytes := bytes + large.bytes;
            IF queuety.is_piece_over(searched + dead, bytes, started_at) THEN
                -- The piece ends inside this step, whose older jobs are left to the next.
                ids := ARRAY(SELECT id FROM unnest(ids) id WHERE id >= large.id);
                searched := searched + (
                    SELECT count(*) FROM queuety.searchable_jobs() j
                    WHERE step_ids IS NULL AND j.id BETWEEN large.id AND highest
                        AND CASE WHEN j.is_finished THEN wanted.finished ELSE wanted.unfinished END
                ) + (SELECT count(*) FROM unnest(step_ids) id WHERE id >= large.id);
                highest := large.id - 1;
                EXIT steps;
            END IF;
        END LOOP;

        searched := searched + step.jobs;
        IF step_ids IS NULL AND step.jobs = step_size THEN
            step_end := step.last_id;
            width := 2.0 * (highest - step_end + 1);
        ELSIF step_ids IS NULL AND step_dead < step_size THEN
            width := width * 4;  -- ids are sparse here
        END IF;
        highest := step_end - 1;
    END LOOP;

    next_before := CASE WHEN highest >= lowest THEN highest + 1 END;
    ids := ARRAY(SELECT id FROM unnest(ids) id ORDER BY id DESC);
    IF cardinality(ids) > most THEN
        ids := ids[:most];
        next_before := ids[most];
    END IF;
END $$;
