name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  lint:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make lint

  test:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        include:
          - { postgres: "15", python: "3.11" }
          - { postgres: "18", python: "3.14" }
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The upgrade tests install an earlier commit.
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: sudo apt-get update && sudo apt-get install -y pgbouncer postgresql-client
      # The runner has a Docker engine, so the tests get PostgreSQL from testcontainers.
      - run: docker info
      - run: make test
        env:
          QUEUETY_TEST_POSTGRES: ${{ matrix.postgres }}
