import json
import os

from psycopg.conninfo import conninfo_to_dict

_options = conninfo_to_dict(os.environ["SITE_DSN"])
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": _options.pop("dbname"),
        "OPTIONS": {**_options, "application_name": "django site", "server_side_binding": False},
    }
}
if "SITE_ROLE" in os.environ:
    DATABASES["default"]["OPTIONS"]["assume_role"] = os.environ["SITE_ROLE"]
INSTALLED_APPS = ["queuety_pg.contrib.django", "tests.apps.django_site"]
TASKS = {
    "default": {
        "BACKEND": "queuety_pg.contrib.django.backend.QueuetyBackend",
        "QUEUES": ["default", "mail"],
        "OPTIONS": {"max_attempts": 2, "backoff": [0]},
    }
}
QUEUETY = json.loads(os.environ.get("SITE_QUEUETY", "{}"))
SECRET_KEY = "for tests"
