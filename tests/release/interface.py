"""Prints what a program can depend on in the installed package and schema, a fact a line.

Positions are part of the facts, so what a later release adds must go at the end.
"""

import importlib
import inspect
import os
import typing
from importlib import metadata

import click
import django
import psycopg
from django.conf import settings

from queuety_pg import Queuety
from queuety_pg.cli import main
from queuety_pg.dashboard import create_dashboard

PUBLIC_MODULES = [
    "queuety_pg",
    "queuety_pg.middleware",
    "queuety_pg.testing",
    "queuety_pg.dashboard",
    "queuety_pg.contrib.opentelemetry",
    "queuety_pg.contrib.django",
]
# Users have these in their settings, service files and scripts.
CONFIGURED_NAMES = [
    "queuety_pg.contrib.django.apps:QueuetyConfig",
    "queuety_pg.contrib.django.backend:QueuetyBackend",
    "queuety_pg.contrib.django.management.commands.queuety:Command",
    "queuety_pg.contrib.django.migrations.0001_initial:Migration",
    "queuety_pg.contrib.django.standalone:app",
    "queuety_pg.testing.plugin:queuety_drain",
    "queuety_pg.testing.plugin:queuety_fake",
]
SQL_FACTS = """
    SELECT format('function %s.%s(%s) returns %s', pronamespace::regnamespace, proname,
        pg_get_function_arguments(oid), pg_get_function_result(oid))
    FROM pg_proc WHERE pronamespace::regnamespace::text IN ('public', 'queuety')
        AND (prosecdef OR proname IN ('grant_role', 'revoke_role'))
    UNION ALL
    SELECT format('column %s of %s: %s %s', ordinal_position, table_name, column_name, data_type)
    FROM information_schema.columns WHERE table_schema = 'public'"""


def python_facts():
    for module in map(importlib.import_module, PUBLIC_MODULES):
        for name in module.__all__:
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    for location in CONFIGURED_NAMES:
        module, name = location.split(":")
        getattr(importlib.import_module(module), name)
        yield location
    for entry in metadata.distribution("queuety-pg").entry_points:
        entry.load()
        yield f"entry point {entry.group} {entry.name} = {entry.value}"
    for extra in metadata.metadata("queuety-pg").get_all("Provides-Extra"):
        yield f"extra {extra}"


def describe(path, value):
    yield path
    if inspect.isclass(value):
        yield from describe_class(path, value)
    elif inspect.isroutine(value):
        yield from describe_function(path, value)


def describe_class(path, cls):
    if issubclass(cls, BaseException):
        # A stored traceback names the class by its module, and Django imports it from there.
        yield f"{path} is in {cls.__module__}"
        yield from (f"{path} is a {base.__name__}" for base in cls.__mro__)
    for position, field in enumerate(getattr(cls, "__dataclass_fields__", ())):
        yield f"{path} field {position}: {field}"
    for name in dir(cls):
        if not name.startswith("_") or name in ("__enter__", "__exit__"):
            yield from describe(f"{path}.{name}", getattr(cls, name, None))
    is_made_for_users = cls.__name__.startswith(("Pending", "CurrentJob"))
    if inspect.isfunction(cls.__init__) and not is_made_for_users:
        yield from describe_function(path, cls.__init__)


def describe_function(path, function):
    if not inspect.isfunction(getattr(function, "__func__", function)):
        return  # built in
    yield f"{path} is {'async' if inspect.iscoroutinefunction(function) else 'sync'}"
    parameters = inspect.signature(function).parameters.values()
    yield f"{path} needs {[p.name for p in parameters if p.default is p.empty]}"
    for position, each in enumerate(parameters):
        place = "by name" if each.kind >= each.KEYWORD_ONLY else f"at {position}"
        yield f"{path} takes {each.replace(annotation=each.empty)} {place}"
        if typing.get_origin(each.annotation) is typing.Unpack:
            [options] = typing.get_args(each.annotation)
            yield from (f"{path} takes the option {name}" for name in options.__annotations__)


def command_facts(path, command):
    yield path
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    # Users do not type an argument's name, and may be allowed to leave it out or to give several.
    for count in range(sum(each.required for each in arguments), len(arguments) + 1):
        yield f"{path} takes {count} arguments"
    for position, argument in enumerate(arguments):
        yield f"{path} argument {position} is {argument.type.name}"
    for parameter in command.params:
        for flag in () if parameter in arguments else parameter.opts:
            traits = [parameter.default, parameter.envvar, parameter.required]
            yield f"{path} {flag} {traits}"
            if parameter.multiple:
                yield f"{path} {flag} takes several values"
            yield from (f"{path} {flag} {c}" for c in getattr(parameter.type, "choices", ()))
    if isinstance(command, click.Group):
        for name, subcommand in command.commands.items():
            yield from command_facts(f"{path} {name}", subcommand)


def route_facts():
    for route in create_dashboard(Queuety(), authorize=bool).routes:
        yield from (f"route {m} {route.path}" for m in getattr(route, "methods", ["MOUNT"]))


def sql_facts():
    with psycopg.connect(os.environ["QUEUETY_DSN"]) as connection:
        return [fact for (fact,) in connection.execute(SQL_FACTS)]


if __name__ == "__main__":
    settings.configure(INSTALLED_APPS=["queuety_pg.contrib.django"])
    django.setup()
    for facts in (python_facts(), command_facts("queuety-pg", main), route_facts(), sql_facts()):
        print(*facts, sep="\n")
