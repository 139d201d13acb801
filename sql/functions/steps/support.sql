-- Which workers get jobs that have steps. Such a job is in a lane of its own (base/lanes.sql), so that a worker
-- without step support, whose handler would start over, never sees it.

-- Call it before the worker's first exchange. Returns the same id.
CREATE OR REPLACE FUNCTION queuety.support_steps(worker_id bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO queuety.step_worker SELECT w.id FROM queuety.lock_worker(worker_id) w ON CONFLICT DO NOTHING;
    RETURN worker_id;
END $$;

CREATE OR REPLACE FUNCTION queuety.supports_steps(worker_id bigint) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM queuety.step_worker s WHERE s.worker_id = supports_steps.worker_id);
END $$;

-- Has the claim read the step lanes of those of its handlers that have one.
CREATE OR REPLACE FUNCTION queuety.add_step_lanes(INOUT round queuety.claim_round)
LANGUAGE plpgsql AS $$
DECLARE
    lane bigint;
BEGIN
    FOREACH lane IN ARRAY round.lanes_with_steps LOOP
        IF lane = ANY (round.limited_lanes) THEN
            round.limited_lanes := round.limited_lanes || queuety.step_lane(lane);
        ELSE
            round.plain_lanes := round.plain_lanes || queuety.step_lane(lane);
        END IF;
    END LOOP;
END $$;

-- A new worker must not inherit the support of one that had its id, so this comes before each registration.
CREATE OR REPLACE FUNCTION queuety.forget_step_workers() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM queuety.step_worker gone WHERE gone.worker_id = ANY (ARRAY(
        SELECT s.worker_id FROM queuety.step_worker s
        WHERE NOT EXISTS (SELECT FROM queuety.worker w WHERE w.id = s.worker_id) FOR UPDATE SKIP LOCKED));
END $$;
