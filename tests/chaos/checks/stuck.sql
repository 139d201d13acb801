-- Jobs that had not ended when the queue stopped moving.
SELECT id AS job, handler, queue, attempts, worker_id, waiting_for, last_error FROM queuety.job
