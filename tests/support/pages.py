"""Runs a Markdown page's code blocks in order, in the current folder, as its reader would.

A block that starts with "# name.py" is saved as that file. What a page takes for granted that its
reader has is in tests/integrations/preludes/, under the page's name, and runs first. Tests that
either of the two defines run last.
"""

import ast
import asyncio
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import psycopg
import pytest

PRELUDES = Path(__file__).parents[1] / "integrations" / "preludes"
# Installing, and servers that would not return, have tests of their own.
LEFT_OUT = re.compile(r"^(pip|make|export|cd|curl) |queuety-pg (dev|demo|dashboard)\b| &$")


def blocks_of(page):
    return re.findall(r"^```(python|sql|sh)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def run(page):
    module = sys.modules["page"] = ModuleType("page")
    sys.path.insert(0, str(Path.cwd()))
    loop = asyncio.new_event_loop()
    prelude = PRELUDES / page.name
    for language, code in (blocks_of(prelude) if prelude.exists() else []) + blocks_of(page):
        if named := re.match(r"# (\w+\.py)\n", code):
            Path(named[1]).write_text(code)
        elif language == "python":
            compiled = compile(code, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if inspect.iscoroutine(outcome := eval(compiled, vars(module))):
                loop.run_until_complete(outcome)
        elif language == "sql":
            with psycopg.connect(os.environ["QUEUETY_DSN"]) as connection:
                connection.execute(code)
        else:
            script = re.sub(r"(queuety|queuety-pg) work\b", r"\1 flush", code)
            for line in script.replace("\\\n", "").splitlines():
                if not LEFT_OUT.search(line):
                    subprocess.run(line, shell=True, check=True)

    if any(name.startswith(("test_", "TestCase")) for name in vars(module)):
        Path("test_page.py").write_text("from page import *")
        sys.exit(pytest.main(["test_page.py"]))


if __name__ == "__main__":
    run(Path(sys.argv[1]))
