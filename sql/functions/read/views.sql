-- Jobs, batches, steps, actions and the backlog as users see them.
--
-- To replace a view, an upgrade must lock out all of its readers. So these are replaced only in a
-- schema older than the version in which they last changed. When you edit one, raise that version
-- here, and have upgrade_locks.sql lock the view.

IF installed_version < 8 THEN
    -- It repeats the rule of max_attempts_in, because whoever reads a view needs the right to execute
    -- any function that it calls. A retry by hand raises max_attempts to cover that attempt.
    -- A transaction sees its own replacements before they are written; see dispatch/replacing.sql.
    CREATE OR REPLACE VIEW queuety.jobs AS
    SELECT j.id, j.queue, j.handler,
        coalesce(CASE WHEN j.unique_key IS NOT NULL AND current_setting('queuety.replacer', true) <> '' THEN (
            SELECT r.payload FROM queuety.replacement r
            WHERE (r.writer, r.job_id) = (nullif(current_setting('queuety.replacer', true), '')::xid8, j.id)
            ORDER BY r.number DESC LIMIT 1) END, j.payload) AS payload,
        j.priority,
        CASE WHEN j.claim IS NULL THEN 'pending' ELSE 'processing' END AS status,
        j.attempts,
        greatest(
            coalesce((
                SELECT coalesce(h.settings -> 'tries', j.options -> 'max_attempts',
                    h.settings -> 'max_attempts', '3')::int
                FROM queuety.handler h WHERE h.name = j.handler), j.max_attempts),
            CASE WHEN j.options ? 'retried' THEN j.attempts + (j.claim IS NULL)::int END
        ) AS max_attempts,
        coalesce(CASE WHEN j.unique_key IS NOT NULL AND current_setting('queuety.replacer', true) <> '' THEN (
            SELECT r.available_at FROM queuety.replacement r
            WHERE (r.writer, r.job_id) = (nullif(current_setting('queuety.replacer', true), '')::xid8, j.id)
            ORDER BY r.number DESC LIMIT 1) END, j.available_at) AS available_at,
        j.created_at, j.started_at, NULL::timestamptz AS finished_at, j.last_error,
        NULL::jsonb AS result, j.progress, j.batch_id
    FROM queuety.job j
    UNION ALL
    SELECT h.id, h.queue, h.handler, h.payload, h.priority, h.status, h.attempts, h.max_attempts,
        h.available_at, h.created_at, h.started_at, h.finished_at, h.last_error, h.result, h.progress,
        h.batch_id
    FROM queuety.history h;

    -- The public views have unqualified names: they go in the API schema.
    CREATE OR REPLACE VIEW queuety_jobs AS SELECT * FROM queuety.jobs;
END IF;

IF installed_version < 1 THEN
    CREATE OR REPLACE VIEW queuety.batches AS
    SELECT b.id, b.name, b.total, b.total - b.completed - b.buried - b.cancelled AS pending,
        b.completed, b.buried, b.cancelled, b.allow_failures, b.created_at, b.cancelled_at, b.finished_at
    FROM queuety.batch b;

    CREATE OR REPLACE VIEW queuety_batches AS SELECT * FROM queuety.batches;
END IF;

IF installed_version < 9 THEN
    CREATE OR REPLACE VIEW queuety.steps AS
    SELECT s.job_id, s.name, s.kind, s.result::jsonb AS result, s.started_at, s.finished_at, s.deadline, s.signal,
        s.error
    FROM queuety.step s;

    CREATE OR REPLACE VIEW queuety_steps AS SELECT * FROM queuety.steps;
END IF;

IF installed_version < 12 THEN
    CREATE OR REPLACE VIEW queuety.actions AS
    SELECT a.job_id, a.number, a.action, a.acted_at, a.actor, a.new_job_id, a.old_payload FROM queuety.action a;

    CREATE OR REPLACE VIEW queuety_actions AS SELECT * FROM queuety.actions;

    -- Its rules are in a function, which an upgrade can replace without locking out the view's readers.
    CREATE OR REPLACE VIEW queuety.backlog AS SELECT * FROM queuety.read_backlog();

    CREATE OR REPLACE VIEW queuety_backlog AS SELECT * FROM queuety.backlog;
END IF;
