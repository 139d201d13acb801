"""queuety-pg in a Django project. Add this package to INSTALLED_APPS."""

from queuety_pg.contrib.django.queue import app

__all__ = ["app"]
