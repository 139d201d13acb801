"""Django's tasks framework: built in from Django 6, and the django-tasks package before."""

from typing import TYPE_CHECKING

import django

if TYPE_CHECKING or django.VERSION >= (6,):
    from django.tasks import base, signals
    from django.tasks.backends.base import BaseTaskBackend
    from django.tasks.exceptions import TaskResultDoesNotExist
    from django.utils.json import normalize_json
else:
    try:
        from django_tasks import base, signals
        from django_tasks.backends.base import BaseTaskBackend
        from django_tasks.exceptions import TaskResultDoesNotExist
        from django_tasks.utils import normalize_json
    except ModuleNotFoundError as error:
        raise ImportError(
            "before Django 6, the tasks backend needs `pip install django-tasks`"
        ) from error

__all__ = ["BaseTaskBackend", "TaskResultDoesNotExist", "base", "normalize_json", "signals"]
