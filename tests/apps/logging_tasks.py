"""Django tasks that log."""

import logging

import django
from asgiref.sync import sync_to_async

if django.VERSION >= (6,):
    from django.tasks import task
else:
    from django_tasks import task

log = logging.getLogger("shop")


@task
def on_a_thread():
    log.warning("hello")


@task
async def in_a_coroutine():
    await sync_to_async(log.warning)("hello")
