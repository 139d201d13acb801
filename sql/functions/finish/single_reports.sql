-- What the functions of schema version 1 call by name. Nothing else uses these two, but a call that is
-- under way when an upgrade commits goes on in its old function; see obsolete.sql.

CREATE OR REPLACE FUNCTION queuety.put_back(job queuety.job, due timestamptz, refund boolean, losses int)
RETURNS void
LANGUAGE sql AS $$
    SELECT queuety.put_back_jobs(ARRAY[j.ctid], ARRAY[due], ARRAY[refund], ARRAY[put_back.losses], NULL, NULL)
    FROM queuety.job j WHERE j.id = (put_back.job).id
$$;

-- The caller has locked the job. Returns the status to archive it with, or NULL if it has not finished.
CREATE OR REPLACE FUNCTION queuety.apply_report(job queuety.job, report jsonb, default_backoff jsonb)
RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    ended record;
BEGIN
    IF report ->> 'outcome' IN ('progress', 'overdue') THEN
        PERFORM queuety.update_attempt(report);
        RETURN NULL;
    END IF;
    ended := queuety.end_attempts(ARRAY[report], default_backoff);
    RETURN CASE WHEN ended.row_ids IS NOT NULL THEN coalesce(ended.statuses[1], 'completed') END;
END $$;
