"""The `--app` of a Django project. Worker processes start afresh, so this sets Django up."""

import django
from django.apps import apps
from django.utils.module_loading import autodiscover_modules

from queuety_pg.contrib.django.queue import DjangoConnector, app

__all__ = ["app"]

if not apps.ready:
    django.setup()
autodiscover_modules("tasks")
DjangoConnector.has_own_pool = True
app.set_default()
