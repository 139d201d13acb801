"""The log's line about an attempt that failed."""

from queuety_pg.logs import logger
from queuety_pg.running.attempt import Attempt
from queuety_pg.values.payloads import clean_text


def log_failure(attempt: Attempt) -> None:
    if attempt.is_logged:  # a timeout is logged when it happens, not when the code stops
        return
    attempt.is_logged = True
    what = f"failed attempt {attempt.number} of {attempt.max_attempts}"
    if attempt.is_committed:
        what = "was completed by its transaction, and then failed"
    elif attempt.is_buried_by(attempt.error):
        what += ", and is buried"
    error = f"{attempt.failure['type']}: {clean_text(attempt.failure['message'], 300)}"
    extra = {"job_id": attempt.id, "handler": attempt.handler, "queue": attempt.queue}
    logger.warning("job %d (%s) %s: %s", attempt.id, attempt.handler, what, error, extra=extra)
