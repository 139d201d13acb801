import argparse
import os
from typing import Any

from django.core.management.base import BaseCommand, CommandParser

from queuety_pg.cli import main


class Command(BaseCommand):
    help = "Runs a queuety-pg command, such as work or status, with this project's tasks."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("args", nargs=argparse.REMAINDER, metavar="COMMAND ...")

    def execute(self, *args: str, **options: Any) -> Any:
        # The checks import the project's views, and --reload has to outlive an error in those.
        if "--reload" in args:
            options["skip_checks"] = True
        return super().execute(*args, **options)

    def handle(self, *args: str, **options: Any) -> None:
        os.environ["QUEUETY_APP"] = "queuety_pg.contrib.django.standalone:app"
        try:
            main(args or ["--help"], prog_name="manage.py queuety")
        except SystemExit as exit:
            if exit.code:  # after a success, whoever used call_command carries on
                raise
