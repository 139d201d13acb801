"""The ways in which apps set up logging.

As a program, it tries each in a forked process, and prints what that wrote to standard error.
"""

import io
import json
import logging
import logging.config
import os
import sys
import tempfile

from queuety_pg.logs import configure_logging, flush_logs, hooks_may_set_up_logging, logger

FORMAT = "APP %(message)s"
INI = f"""
[loggers]
keys = root
[handlers]
keys = console
[formatters]
keys = app
[logger_root]
handlers = console
[handler_console]
class = StreamHandler
formatter = app
[formatter_app]
format = {FORMAT}
"""


def dict_config(handler_level="NOTSET", **sections):
    console = {"class": "logging.StreamHandler", "formatter": "app", "level": handler_level}
    parts = {"formatters": {"app": {"format": FORMAT}}, "handlers": {"console": console}}
    return lambda: logging.config.dictConfig({"version": 1, **parts, **sections})


def on_our_logger(handler_level="NOTSET", **settings):
    return dict_config(handler_level, loggers={"queuety_pg": {"handlers": ["console"], **settings}})


SETUPS = {
    "nothing": lambda: None,
    "dictConfig without handlers": dict_config(),
    "dictConfig with an empty root": dict_config(root={"level": "WARNING", "handlers": []}),
    "dictConfig": dict_config(root={"level": "WARNING", "handlers": ["console"]}),
    "fileConfig": lambda: logging.config.fileConfig(io.StringIO(INI)),
    "basicConfig": lambda: logging.basicConfig(format=FORMAT),
    "our logger": on_our_logger(),
    "our logger alone": on_our_logger(propagate=False),
    "our logger at ERROR": on_our_logger(level="ERROR"),
    "a handler at ERROR": on_our_logger("ERROR"),
    "logging.debug()": lambda: logging.debug("this calls basicConfig"),
}


def start_as_a_worker_does(setup, when, log_format):
    if when == "import":
        setup()
    configure_logging(log_format)
    with hooks_may_set_up_logging():
        if when == "hook":
            setup()
    logger.info("an info")
    logger.error("an error")
    flush_logs(60)


def output_of(function, *arguments):
    with tempfile.TemporaryFile("w+") as output:
        if (pid := os.fork()) == 0:
            os.dup2(output.fileno(), sys.stderr.fileno())
            try:
                function(*arguments)
            finally:
                os._exit(0)
        os.waitpid(pid, 0)
        output.seek(0)
        return output.read()


if __name__ == "__main__":
    outputs = {
        f"{name}, {when}, {log_format}": output_of(start_as_a_worker_does, setup, when, log_format)
        for name, setup in SETUPS.items()
        for when in ("import", "hook")
        for log_format in ("text", "json")
    }
    print(json.dumps(outputs))
