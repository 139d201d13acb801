"""The code in the README, the manual and the order example runs."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import click
import pytest

from queuety_pg.cli import main
from tests.support.database import Database
from tests.support.examples import database_url
from tests.support.pages import blocks_of
from tests.support.processes import ROOT, run_module

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUNNABLE = [page for page in PAGES if blocks_of(page)]
# These pages are read in the folder of an example.
EXAMPLES = {"django.md": "django_project", "fastapi.md": "fastapi_service"}


def run_page(page, folder, dsn):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = {"QUEUETY_DSN": dsn, "PATH": path, "PYTHONPATH": ROOT}
    environment["DATABASE_URL"] = database_url(dsn)
    return run_module("tests.support.pages", page, cwd=folder, **environment).stdout


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.name)
def test_a_pages_code_runs(dsn, tmp_path, page):
    if example := EXAMPLES.get(page.name):
        shutil.copytree(ROOT / "examples" / example, tmp_path, dirs_exist_ok=True)
    output = run_page(page, tmp_path, dsn)
    if page.name in ("README.md", "quick-start.md"):
        assert output.count("Sending to") == 2


def test_the_order_workflow(empty_dsn, tmp_path):
    folder = shutil.copytree(ROOT / "examples" / "orders", tmp_path / "orders")
    run_page(folder / "README.md", folder, empty_dsn)
    db = Database(empty_dsn)
    with db.connection:
        states = [order.state for order in db.rows("SELECT state FROM orders ORDER BY id")]
        assert states == ["shipped", "refunded", "paid"]
        query = """SELECT options ->> 'concurrency_group' AS name FROM queuety.history
            WHERE handler = 'orders.fulfil'"""
        assert [row.name for row in db.rows(query)] == ["tenant:acme"] * 2


@pytest.mark.parametrize(
    "page",
    [*PAGES, *sorted(ROOT.glob("examples/*/README.md"))],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_a_pages_links_lead_somewhere_and_its_commands_exist(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]

    for line in re.findall(r"(?:^|`|\$ |&& )queuety-pg ([a-z][^`#\n&]*)", text, re.MULTILINE):
        if line.startswith(("has ", "is ", "never ")):  # prose
            continue
        command, words = main, shlex.split(line)
        while isinstance(command, click.Group) and words:
            command = command.commands[words.pop(0)]
        flags = {flag for parameter in command.params for flag in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= flags, line


def test_the_files_that_the_architecture_page_names_exist():
    text = (ROOT / "docs" / "architecture.md").read_text()
    paths = re.findall(r"`((?:queuety_pg|sql)/[\w/.]*)`", text)
    assert len(paths) > 20 and [path for path in paths if not (ROOT / path).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
