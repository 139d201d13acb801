"""An app that does what apps do to the process that they run in."""

import atexit
import os
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from queuety_pg import Queuety
from tests.support.journal import note, pass_gate

app = Queuety()
atexit.register(note, "atexit")
if os.environ.get("SLOW_IMPORT"):
    note("importing")
    pass_gate("import")


@app.handler("print")
def print_(text):
    note("ran")
    print(text)


@app.handler("leave_threads")
def leave_threads(payload):
    threading.Thread(target=time.sleep, args=[600], daemon=False).start()
    ThreadPoolExecutor().submit(time.sleep, 600)


@app.handler("leave_helpers")
def leave_helpers(payload):
    return subprocess.run("true & true & exit 3", shell=True).returncode


@app.handler("crash", max_attempts=1)
def crash(status):
    os._exit(status)


@app.handler("count")
def count(payload):
    from prometheus_client import Counter

    Counter("parcels", "A metric of the app's own.").inc(5)
