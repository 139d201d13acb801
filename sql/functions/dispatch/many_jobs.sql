-- Dispatching a list of items, in a few statements however long it is. Only items that have parents, or
-- that replace a twin, go one by one.

-- As draft_job, for the item at this position. `parent_id` is the job whose run it is a child of, or NULL.
CREATE OR REPLACE FUNCTION queuety.draft_item(jobs jsonb, place int, parent_id bigint, at timestamptz)
RETURNS queuety.job
LANGUAGE plpgsql AS $$
DECLARE
    item CONSTANT jsonb := jobs -> (place - 1);
    job queuety.job := queuety.draft_job(item ->> 'handler', queuety.options_in(item), at, place - 1);
BEGIN
    IF parent_id IS NOT NULL THEN
        job.options := coalesce(job.options, '{}') || jsonb_build_object('parent_id', parent_id);
    END IF;
    RETURN job;
END $$;

-- Checks all the items, and inserts those whose final id is their own. Returns the jobs among them that
-- have yet to join a line.
CREATE OR REPLACE FUNCTION queuety.insert_items(
    jobs jsonb, ids bigint[], final_ids bigint[], unique_keys bytea[], batch bigint, parent_id bigint, at timestamptz,
    OUT ordered_ids bigint[], OUT order_keys text[]
)
LANGUAGE plpgsql AS $$
BEGIN
    -- Items are of one kind if they differ only in payload and in the values of varying_options. The
    -- first of each kind is checked and drafted in full.
    WITH kind AS MATERIALIZED (
        SELECT positions, given, (draft).* FROM (
            SELECT positions, given, queuety.draft_item(jobs, positions[1], parent_id, at) AS draft
            FROM (
                SELECT item - (queuety.varying_options() || '{payload}'),
                    queuety.varying_options_in(item) AS given, array_agg(position::int) AS positions
                FROM jsonb_array_elements(jobs) WITH ORDINALITY AS listed (item, position)
                GROUP BY 1, 2 ORDER BY min(position)
            ) alike
        ) drafted
    ), inserted AS (
        INSERT INTO queuety.job (
            id, unique_key, payload, payload_bytes, options, lane, available_at, announce,
            handler, queue, unrouted, priority, max_attempts, waiting_for, batch_id, created_at, attempts, losses)
        SELECT ids[position], unique_keys[position], body,
            -- So small a value can be neither too long nor too deep, and is spared a call.
            CASE WHEN pg_column_size(body) <= 200 THEN octet_length(body::text)
                ELSE queuety.measure_payload(body, position - 1) END,
            CASE WHEN given = 0 THEN k.options
                WHEN k.options ? 'expires_at' THEN queuety.with_varying_deadline(
                    queuety.with_varying_options(k.options, item, given), k.available_at, item, at)
                ELSE queuety.with_varying_options(k.options, item, given) END,
            CASE WHEN k.lane < 0 AND given <> 0 THEN queuety.lane_for(k.handler, item) ELSE k.lane END,
            CASE given WHEN 0 THEN k.available_at ELSE queuety.due_at(item, at) END,
            -- The first of a kind of unique jobs may not be inserted.
            (position = positions[1] OR unique_keys IS NOT NULL) AND queuety.is_first_for(k.queue),
            k.handler, k.queue, k.unrouted, k.priority, k.max_attempts, k.waiting_for, batch, at, 0, 0
        FROM kind k, LATERAL (
            SELECT position, queuety.payload_in(jobs -> (position - 1)) AS body,
                CASE WHEN given <> 0 THEN jobs -> (position - 1) END AS item
            FROM unnest(positions) position OFFSET 0) member
        WHERE CASE
            WHEN given <> 0 AND NOT queuety.has_valid_varying_options(item, given)
                THEN queuety.refuse_first_invalid(jobs)
            WHEN unique_keys IS NULL OR final_ids[position] = ids[position] THEN true
            -- It is not inserted here, but its payload must be valid all the same.
            ELSE queuety.measure_payload(body, position - 1) IS NULL END
        RETURNING id, lane, handler, queue, priority, available_at, options ->> 'order_key' AS order_key,
            queuety.deadline_in(options) AS deadline
    ), special AS MATERIALIZED (
        SELECT * FROM inserted i WHERE i.lane < 0 OR i.order_key IS NOT NULL OR i.deadline IS NOT NULL
    ), watched AS (
        INSERT INTO queuety.expiry
        SELECT s.id, queuety.expiry_due_at(s.deadline) FROM special s WHERE s.deadline IS NOT NULL
    ), arrived AS (
        -- This does what note_arrivals would, without reading the jobs again.
        INSERT INTO queuety.arrival (lane, handler_lane, first_at, first_id, arrived_at, priority, queue)
        SELECT f.lane, queuety.handler_lane(f.handler), f.available_at, f.id, clock_timestamp(), f.priority, f.queue
        FROM (
            SELECT DISTINCT ON (s.lane, s.priority, s.queue) s.* FROM special s WHERE s.lane < 0 AND s.order_key IS NULL
            ORDER BY s.lane, s.priority, s.queue, s.available_at, s.id
        ) f ORDER BY f.id
    )
    SELECT array_agg(s.id), array_agg(s.order_key) INTO ordered_ids, order_keys
    FROM special s WHERE s.order_key IS NOT NULL;
END $$;

CREATE OR REPLACE FUNCTION queuety.enqueue_items(jobs jsonb, batch bigint, parent_id bigint) RETURNS bigint[]
LANGUAGE plpgsql SET work_mem = '64MB' SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
    SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    ids bigint[];
    final_ids bigint[];  -- an item's own id, or its twin's; NULL until it has been through `relate`
    unique_keys bytea[];
    limited_ids bigint[];
    ordered_ids bigint[];
    order_keys text[];
    position int;
    options jsonb;
    job queuety.job;
BEGIN
    PERFORM queuety.check_job_list(jobs);
    -- A list that comes from a table may be compressed, and would be unpacked for each item.
    jobs := jobs || '[]';
    ids := ARRAY(SELECT nextval('queuety.job_id') FROM generate_series(1, jsonb_array_length(jobs)));
    final_ids := ids;
    IF jobs @? '$[*] ? (exists(@.is_unique) || exists(@.unique_key) || exists(@.after))' THEN
        SELECT * INTO unique_keys, final_ids FROM queuety.take_unique_keys(jobs, ids);
    END IF;
    SELECT * INTO ordered_ids, order_keys
    FROM queuety.insert_items(jobs, ids, final_ids, unique_keys, batch, parent_id, at);
    IF final_ids <> ids THEN
        final_ids := queuety.without_expired_twins(ids, final_ids);
    END IF;

    IF array_position(final_ids, NULL) IS NOT NULL THEN
        -- Keys are taken in order, so that two calls with the same unique jobs cannot deadlock.
        FOR position IN
            SELECT n FROM unnest(array_positions(final_ids, NULL)) n ORDER BY unique_keys[n], n
        LOOP
            options := queuety.options_in(jobs -> (position - 1));
            job := queuety.draft_item(jobs, position, parent_id, at);
            job.id := ids[position];
            job.batch_id := batch;
            job.payload := queuety.payload_in(jobs -> (position - 1));
            job.payload_bytes := queuety.measure_payload(job.payload);
            job := queuety.relate(job, options, position - 1);
            final_ids[position] := job.id;
            CONTINUE WHEN job.handler IS NULL;

            job.announce := queuety.is_first_for(job.queue);
            INSERT INTO queuety.job VALUES (job.*);
            IF job.options ? 'order_key' THEN
                ordered_ids := ordered_ids || job.id;
                order_keys := order_keys || (job.options ->> 'order_key');
            ELSIF job.lane < 0 THEN
                limited_ids := limited_ids || job.id;
            END IF;
            IF job.options ? 'expires_at' THEN
                PERFORM queuety.watch_deadline(job);
            END IF;
        END LOOP;
        PERFORM queuety.note_arrivals(limited_ids) WHERE limited_ids IS NOT NULL;
    END IF;

    IF ordered_ids IS NOT NULL THEN
        -- However the jobs were inserted, they join their lines in the order of the list.
        PERFORM queuety.join_lines(array_agg(o.id), array_agg(o.key))
        FROM (SELECT * FROM unnest(ordered_ids, order_keys) AS listed (id, key) ORDER BY listed.id) o;
    END IF;
    RETURN final_ids;
END $$;

CREATE OR REPLACE FUNCTION queuety.enqueue_many(jobs jsonb, batch bigint = NULL) RETURNS bigint[]
LANGUAGE sql AS $$
    SELECT queuety.enqueue_items(jobs, batch, NULL)
$$;

-- NULL is an empty list, since that is what jsonb_agg makes of no rows.
CREATE OR REPLACE FUNCTION queuety.dispatch_many(jobs jsonb) RETURNS bigint[]
LANGUAGE plpgsql AS $$
BEGIN
    RETURN queuety.enqueue_many(coalesce(jobs, '[]'));
END $$;
