"""Prints public values as a cache would store them."""

import pickle

from queuety_pg import JobTimeout, Priority
from tests.release.app import app

if __name__ == "__main__":
    print(pickle.dumps([app.get(app.dispatch("echo")), Priority.HIGH, JobTimeout()]).hex())
