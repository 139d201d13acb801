-- What a list shows of each job. Its cost is bounded however large the payloads are.

-- Whether a payload may take long to read. This looks only at its header, which for a compressed one says
-- little: 8 MB of one letter take under 100 kB.
CREATE OR REPLACE FUNCTION queuety.is_large(value jsonb) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT pg_column_size(value) > 2048 OR pg_column_compression(value) IS NOT NULL
$$;

-- The same value, in memory and not compressed. pg_column_size then gives its real size.
CREATE OR REPLACE FUNCTION queuety.unpacked(value jsonb) RETURNS jsonb
LANGUAGE sql IMMUTABLE AS $$
    SELECT value #> '{}'
$$;

-- The start of an unpacked value's text, without writing out the rest, which could take a second. It is at least
-- `wanted` characters long unless the value is shorter. Each level copies the value, so it gives up after a few.
CREATE OR REPLACE FUNCTION queuety.json_start(value jsonb, wanted int, levels int = 4) RETURNS text
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    start text;
    member record;
BEGIN
    IF pg_column_size(value) <= 8192 OR jsonb_typeof(value) = 'number' THEN
        RETURN value::text;
    ELSIF jsonb_typeof(value) = 'string' THEN
        RETURN to_json(left(value #>> '{}', greatest(wanted, 0)))::text;
    END IF;
    start := CASE jsonb_typeof(value) WHEN 'array' THEN '[' ELSE '{' END;
    IF levels = 0 THEN
        RETURN start || '…' || translate(start, '[{', ']}');
    END IF;
    FOR member IN
        SELECT place, NULL AS key FROM generate_series(0, wanted) place WHERE start = '['
        UNION ALL
        (SELECT NULL, jsonb_object_keys(value) WHERE start = '{' LIMIT greatest(wanted, 0))
    LOOP
        EXIT WHEN length(start) > wanted OR coalesce(value -> member.place, value -> member.key) IS NULL;
        start := concat(start, CASE WHEN length(start) > 1 THEN ', ' END, to_json(left(member.key, wanted))::text || ': ');
        start := start || queuety.json_start(
            coalesce(value -> member.place, value -> member.key), wanted - length(start), levels - 1);
    END LOOP;
    RETURN start || translate(left(start, 1), '[{', ']}');
END $$;

-- The first 120 characters of these jobs' payloads. PostgreSQL can only read a payload whole, so each job adds
-- 320 kB to an allowance that the smallest use first. Those that are left when it is spent only say that they are large.
CREATE OR REPLACE FUNCTION queuety.payload_starts(job_ids bigint[]) RETURNS TABLE (id bigint, payload_start text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    shown CONSTANT int := 120;
    allowance bigint := 320000::bigint * greatest(cardinality(job_ids), 50);
    payload jsonb;
BEGIN
    FOR id, payload IN
        SELECT j.id, j.payload FROM queuety.searchable_jobs() j WHERE j.id = ANY (job_ids)
        ORDER BY queuety.is_large(j.payload), pg_column_size(j.payload), j.id DESC
    LOOP
        payload_start := '(a large payload)';
        IF allowance > 0 THEN
            payload := queuety.unpacked(payload);
            allowance := allowance - pg_column_size(payload);
            payload_start := queuety.cut_text(queuety.json_start(payload, shown), shown);
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;

-- As left(), which in a SQL_ASCII database counts bytes, and could cut a character in two.
CREATE OR REPLACE FUNCTION queuety.text_start(value text, most int) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN queuety.stores_any_bytes() AND octet_length(value) > most
        THEN regexp_replace(substr(value, 1, most), '[\xc0-\xff][\x80-\xbf]*$', '') ELSE substr(value, 1, most) END
$$;

-- The text, or its first characters and an ellipsis.
CREATE OR REPLACE FUNCTION queuety.cut_text(value text, most int) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN substr(value, most + 1, 1) = '' THEN value ELSE queuety.text_start(value, most) || '…' END
$$;

-- What a pending job waits for, in a word. An unreleased job has become the first of its line, which counts
-- in its waiting_for until a worker notices.
CREATE OR REPLACE FUNCTION queuety.pending_state(
    options jsonb, waiting_for int, available_at timestamptz, is_unreleased boolean
) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN queuety.is_suspended(options, waiting_for, available_at, statement_timestamp()) THEN 'suspended'
        WHEN queuety.deadline_in(options) <= statement_timestamp() THEN 'expired'  -- and no worker has cancelled it yet
        WHEN waiting_for > 0 AND is_unreleased IS NOT true THEN 'blocked'
        WHEN available_at > statement_timestamp() THEN 'delayed'
        ELSE 'due' END
$$;

-- A summary of each of these jobs, newest first.
CREATE OR REPLACE FUNCTION queuety.job_summaries(ids bigint[]) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN to_jsonb(ARRAY(
        SELECT queuety.readable(to_json(summary)) FROM queuety.payload_starts(ids) p, LATERAL (
            SELECT v.id, v.queue, v.handler, v.priority, v.status, v.attempts, v.max_attempts, v.available_at,
                v.created_at, v.started_at, v.finished_at, queuety.text_start(v.last_error, 300) AS last_error,
                p.payload_start, v.batch_id, pending.state,
                queuety.is_in_cancelled_batch(v.id) AS is_batch_cancelled,
                pending.state IS NOT DISTINCT FROM 'suspended' AS is_suspended,
                pending.state IS NOT DISTINCT FROM 'blocked' AS is_blocked
            FROM (SELECT * FROM queuety.jobs own WHERE own.id = p.id LIMIT 1) v LEFT JOIN LATERAL (
                SELECT queuety.pending_state(j.options, j.waiting_for, v.available_at, unreleased.is_listed)
                FROM queuety.job j, LATERAL (
                    SELECT CASE WHEN j.options ? 'order_key' THEN (SELECT queuety.unreleased_ids()) ? j.id::text END OFFSET 0
                ) unreleased (is_listed)
                WHERE j.id = v.id AND v.status = 'pending' OFFSET 0) pending (state) ON true
        ) summary ORDER BY p.id DESC));
END $$;
