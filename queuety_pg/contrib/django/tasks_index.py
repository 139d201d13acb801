"""The tasks that this process has loaded. A name from the database is never imported."""

import sys
from collections.abc import Iterator
from typing import Any

from django.utils.module_loading import autodiscover_modules

from queuety_pg.contrib.django.framework import base


def loaded_tasks() -> Iterator[Any]:
    """Those of every backend, since `using(backend=...)` can send any of them our way."""
    for module in list(sys.modules.values()):
        for member in list(getattr(module, "__dict__", {}).values()):
            # isinstance() would wake lazy objects, and some of those query the database.
            if issubclass(type(member), base.Task):
                yield declared(member.module_path) or member


def declared(module_path: str) -> Any:
    """The task as its decorator made it, before any `using()`. None if it is not loaded."""
    module, _, name = module_path.rpartition(".")
    member = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    return member if issubclass(type(member), base.Task) else None


def find_task(module_path: str) -> Any:
    if task := declared(module_path):
        return task
    autodiscover_modules("tasks")
    return next((task for task in loaded_tasks() if task.module_path == module_path), None)
