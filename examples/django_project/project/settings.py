import os

from psycopg.conninfo import conninfo_to_dict

_database = conninfo_to_dict(os.environ["DATABASE_URL"])
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": _database.pop("dbname"),
        "OPTIONS": _database,
    }
}
INSTALLED_APPS = ["queuety_pg.contrib.django", "shop"]
TASKS = {"default": {"BACKEND": "queuety_pg.contrib.django.backend.QueuetyBackend"}}

DEBUG = True
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
ROOT_URLCONF = "project.urls"
SECRET_KEY = "for this example only"
