"""queuety-pg in a Django project. Add this package to INSTALLED_APPS."""

from collections.abc import Iterator

from django.conf import settings

from queuety_pg.contrib.django.queue import DjangoRegistry, TaskHandlers, app

__all__ = ["app"]


def _task_handlers() -> Iterator[TaskHandlers]:
    # The tasks framework is optional, and before Django 6 it is another package.
    if getattr(settings, "TASKS", None):
        from queuety_pg.contrib.django.execution import task_handlers

        yield from task_handlers()


DjangoRegistry.task_handlers = staticmethod(_task_handlers)
