"""Runs a Markdown page's code blocks in order, in the current folder, as its reader would."""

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

# Installing, and servers that would not return, have tests of their own.
LEFT_OUT = ("pip ", "make ", "queuety-pg dev", "queuety-pg demo", "queuety-pg dashboard", "export ")
# What a page takes for granted that its reader has.
PRELUDES = {
    "transactions.md": """
import os, asyncpg, dataclasses, psycopg, queuety_pg
from sqlalchemy import create_engine
from sqlalchemy.orm import Session
from tests.support.examples import database_url

dsn = os.environ["QUEUETY_DSN"]
psycopg.connect(dsn, autocommit=True).execute("CREATE TABLE users (email text)")
engine = create_engine("postgresql+psycopg://", creator=lambda: psycopg.connect(dsn))
pool = await asyncpg.create_pool(database_url(dsn), min_size=1)

@dataclasses.dataclass
class SendWelcome(queuety_pg.Job):
    user_id: int
    def handle(self): ...
"""
}


def blocks_of(page):
    return re.findall(r"^```(python|sql|sh)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def run(page):
    module = sys.modules["page"] = ModuleType("page")
    loop = asyncio.new_event_loop()
    for language, code in [("python", PRELUDES.get(page.name, "")), *blocks_of(page)]:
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
            for line in code.replace("queuety-pg work", "queuety-pg flush").splitlines():
                if not line.startswith(LEFT_OUT):
                    subprocess.run(line, shell=True, check=True)


if __name__ == "__main__":
    run(Path(sys.argv[1]))
