from queuety_pg import Queuety
from tests.support.journal import note

app = Queuety()


@app.on_startup
def connect():
    note("start-up")
    raise ConnectionError
