"""A Django project's manage.py, as a subprocess. Django can be set up only once in a process."""

import os
import subprocess
import sys

from tests.support.processes import ROOT
from tests.support.waiting import PATIENCE


def manage(*arguments, program=("-m", "django"), cwd=ROOT, status=0):
    done = subprocess.run(
        [sys.executable, *program, *arguments],
        cwd=cwd,
        env=os.environ,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=2 * PATIENCE,
    )
    assert done.returncode == status, done.stdout
    return done.stdout
