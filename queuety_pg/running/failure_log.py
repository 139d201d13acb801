"""The log's line about an attempt that failed, or whose result could not be stored whole."""

from queuety_pg.logs import logger
from queuety_pg.running.attempt import Attempt
from queuety_pg.values.payloads import clean_text


def log_failure(attempt: Attempt) -> None:
    """A burial is an error with its exception, which is what error trackers look for."""
    if attempt.is_logged:  # a timeout is logged when it happens, not when the code stops
        return
    attempt.is_logged = True
    cause = attempt.error if attempt.stop_reason is None else attempt.stop_reason
    failure = attempt.failure
    job = f"job {attempt.id} ({attempt.handler})"
    failed = f"failed attempt {attempt.number} of {attempt.max_attempts}"
    error = f"{failure['type']}: {clean_text(failure['message'], 300)}"
    extra = attempt.as_extra()
    if attempt.is_committed:
        what = "was completed by its transaction, and then failed"
        logger.warning("%s %s: %s", job, what, error, extra=extra)
    elif attempt.is_buried_by(cause):
        extra |= {"traceback": failure["traceback"], "error_message": failure["message"]}
        logger.error("%s %s, and is buried: %s", job, failed, error, exc_info=cause, extra=extra)
    else:
        logger.warning("%s %s: %s", job, failed, error, extra=extra)


def log_loss(attempt: Attempt) -> None:
    what = "is not stored" if attempt.loss["loss"] == "dropped" else "is stored changed"
    job, reason = f"job {attempt.id} ({attempt.handler})", attempt.loss["reason"]
    logger.warning("the result of %s %s: %s", job, what, reason, extra=attempt.as_extra())


def log_ignored_result(attempt: Attempt) -> None:
    logger.warning(
        "job %s (%s) returned a value that is ignored, since set_result() has committed another",
        *(attempt.id, attempt.handler),
        extra=attempt.as_extra(),
    )


def log_changed_reading(attempt: Attempt, change: str) -> None:
    logger.warning(
        "job %s (%s): whoever waits for it will get %s",
        *(attempt.id, attempt.handler, clean_text(change, 500)),
        extra=attempt.as_extra(),
    )
