"""The library's log: what goes into it, where it goes, and the thread that writes it."""

from queuety_pg.logs.background import flush_logs
from queuety_pg.logs.configuration import (
    configure_logging,
    hooks_may_set_up_logging,
    log_in_background,
)
from queuety_pg.logs.ending import finish_logging
from queuety_pg.logs.job_labels import Labels, label_records_from
from queuety_pg.logs.library_logger import logger
from queuety_pg.logs.text import printable

__all__ = [
    "Labels",
    "configure_logging",
    "finish_logging",
    "flush_logs",
    "hooks_may_set_up_logging",
    "label_records_from",
    "log_in_background",
    "logger",
    "printable",
]
