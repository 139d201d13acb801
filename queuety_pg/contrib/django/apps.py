from typing import Any

from django.apps import AppConfig
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.db.models.signals import post_migrate

from queuety_pg.contrib.django import configuration
from queuety_pg.database import schema
from queuety_pg.database.connector import Connector


class QueuetyConfig(AppConfig):
    name = "queuety_pg.contrib.django"
    label = "queuety_pg"
    verbose_name = "queuety-pg"

    def ready(self) -> None:
        Connector.framework = configuration
        checks.register(_check_configuration)
        post_migrate.connect(_upgrade, sender=self)


def _check_configuration(**_: Any) -> list[checks.Error]:
    try:
        configuration.arguments()
    except ImproperlyConfigured as error:
        return [checks.Error(str(error), id="queuety_pg.E001")]
    return []


def _upgrade(using: str, **_: Any) -> None:
    """Django runs a migration once, and each release of ours may bring new functions."""
    if using == configuration.alias() and not connections[using].in_atomic_block:
        schema.migrate(configuration.arguments()["dsn"])
