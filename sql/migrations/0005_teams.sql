-- The workers that take turns to answer notifications; see base/teams.sql.
CREATE TABLE queuety.team_member (
    worker_id bigint PRIMARY KEY,
    team text NOT NULL
);
