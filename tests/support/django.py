"""A Django project's manage.py, as a subprocess. Django can be set up only once in a process."""

from tests.support.processes import ROOT, run_module


def manage(*arguments, module="django", cwd=ROOT, status=0):
    done = run_module(module, *arguments, cwd=cwd, status=status)
    return done.stdout + done.stderr
