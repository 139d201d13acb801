"""First attempts that overrun. Each gives signs of life for as long as any of its code runs."""

import asyncio
import json
import os
import time

from tests.chaos.handlers import handler
from tests.chaos.workload import feature
from tests.support.journal import VARIABLE

TIMEOUT = 0.3
OVERRUN = 1  # It ends before the worker would replace its process, which takes 2 s.

# Its arguments are the journal, and the start of a line for it.
PROGRAM = """for n in 1 2 3 4 5; do
    sleep 0.2; echo "$2, \\"time\\": $(date +%s.%N)}" >> "$1"; done"""


def block(attempt):
    time.sleep(OVERRUN)
    attempt.note()


@handler(timeout=TIMEOUT)
def overruns_blocked(payload, attempt):
    if attempt.number == 1:
        block(attempt)


@handler(timeout=TIMEOUT)
async def overruns_awaiting(payload, attempt):
    if attempt.number == 1:
        try:
            await asyncio.sleep(OVERRUN)
        finally:
            await asyncio.sleep(TIMEOUT)  # Cleaning up is a part of the attempt too.


@handler(timeout=TIMEOUT)
async def overruns_in_thread(payload, attempt):
    if attempt.number == 1:
        await asyncio.to_thread(block, attempt)


@handler(timeout=TIMEOUT)
async def overruns_in_program(payload, attempt):
    if attempt.number == 1:
        line = json.dumps(attempt.identity).removesuffix("}")
        arguments = ["-c", PROGRAM, "sh", os.environ[VARIABLE], line]
        await (await asyncio.create_subprocess_exec("sh", *arguments)).wait()


@feature(share=0.001)
def timeouts(work, count):
    ways = ["blocked", "awaiting", "in_thread", "in_program"]
    work.mix([{"handler": f"overruns_{way}"} for way in work.random.choices(ways, k=count)])
