"""The oldest supported release, installed from git history beside the code under test."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.processes import ROOT, WorkerProcess, run_module

COMMIT = "b59bc2e"  # version 0.1.0, with schema version 1


def is_in_history():
    try:
        git("cat-file", "-e", f"{COMMIT}^{{commit}}")
    except (subprocess.CalledProcessError, FileNotFoundError):
        return False
    return True


def git(*arguments):
    return subprocess.check_output(["git", *arguments], cwd=ROOT, stderr=subprocess.PIPE)


class Release:
    """Programs start in `site`, so that Python finds the release there before this checkout."""

    def __init__(self, site, commit=COMMIT):
        self.site = Path(site)
        self.commit = commit
        self.environment = {"PYTHONPATH": f"{site}{os.pathsep}{ROOT}"}

    def install(self):
        with tempfile.TemporaryDirectory() as source:
            subprocess.run(["tar", "-xC", source], input=git("archive", self.commit), check=True)
            flags = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--upgrade"]
            pip = [sys.executable, "-m", "pip", "--disable-pip-version-check", "install", *flags]
            subprocess.run([*pip, "--target", self.site, source], check=True)

    def start(self, module, *arguments, **options):
        return subprocess.Popen(
            [sys.executable, "-m", module, *map(str, arguments)],
            cwd=self.site,
            env=os.environ | self.environment,
            text=True,
            **options,
        )

    def run(self, module, *arguments):
        """Runs a module to its end, and returns its output."""
        return run_module(module, *arguments, cwd=self.site, **self.environment).stdout

    def command(self, *arguments):
        return self.run("queuety_pg", *arguments)

    def start_worker(self, arguments, log_path):
        return WorkerProcess(arguments, log_path, cwd=self.site, **self.environment)
