"""A web dashboard for operators. It needs the `dashboard` extra."""

from importlib.util import find_spec

if not all(map(find_spec, ("jinja2", "starlette", "uvicorn"))):
    raise ModuleNotFoundError("the dashboard needs its extra; install queuety-pg[dashboard]")

from queuety_pg.dashboard.application import create_dashboard

__all__ = ["create_dashboard"]
