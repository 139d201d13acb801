-- Within a queue and priority, ready jobs are divided into lanes, each ordered by due time and id.
-- All jobs of a lane have the same handler and the same limits. Whatever holds back the first one
-- therefore holds back the rest, and a claim can skip the whole lane after one look.
--
-- A lane's number is a hash. A job that was dispatched with limits of its own gets a negative
-- number, and a claim finds those lanes in a directory (lanes/directory.sql). Any other job is in
-- its handler's lane, whose number a claim can compute from the handler's name.
--
-- A job that stores a step moves to the lane next to its own, which only workers with step support read.

CREATE OR REPLACE FUNCTION queuety.handler_lane(handler text) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT hashtextextended(handler COLLATE "C", 0) & 4611686018427387903
$$;

-- It hashes the text of a JSON array. Writing that text is quicker than building the array as jsonb.
CREATE OR REPLACE FUNCTION queuety.lane_for(handler text, options jsonb) RETURNS bigint
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN options ?| '{concurrency_group, concurrency_limit, rate_key, rate_limit}'
        THEN -1 - queuety.handler_lane('[' || array_to_string(ARRAY[
            to_json(handler)::text, (options -> 'concurrency_group')::text, options ->> 'concurrency_limit',
            (options -> 'rate_key')::text, options ->> 'rate_limit', options ->> 'rate_window'], ', ', 'null') || ']')
        ELSE queuety.handler_lane(handler) END
$$;

CREATE OR REPLACE FUNCTION queuety.has_steps(options jsonb) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT options ? 'has_steps' IS true
$$;

CREATE OR REPLACE FUNCTION queuety.step_lane(lane bigint, has_steps boolean = true) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT lane # has_steps::int
$$;

-- As lane_for, for a job that may have run already.
CREATE OR REPLACE FUNCTION queuety.lane_of(handler text, options jsonb) RETURNS bigint
LANGUAGE sql STABLE AS $$
    SELECT queuety.step_lane(queuety.lane_for(handler, options), queuety.has_steps(options))
$$;
