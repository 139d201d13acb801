PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint bench chaos model

demo: $(VENV)/installed-embedded,dashboard
	$(BIN)/queuety-pg demo $(ARGS)

# The tests start hundreds of processes. Under PYTHONDONTWRITEBYTECODE, each would compile the package.
# With worksteal, tests that mostly wait run beside those that compute, and none is left to run alone.
test: $(VENV)/installed-dev
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n 4 --dist worksteal $(ARGS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --explicit-package-bases tests/types
	$(BIN)/pyright --pythonpath $(BIN)/python
	$(BIN)/lint-imports --no-cache

bench: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks $(ARGS)

chaos: $(VENV)/installed-dev
	$(BIN)/python -m tests.chaos $(ARGS)

# Make echoes the command, and so shows the seed with which to repeat a run.
model: SEED ?= $(strip $(shell od -An -N4 -tu4 /dev/urandom))
model: EXAMPLES ?= 500
model: $(VENV)/installed-dev
	QUEUETY_TEST_SEED=$(SEED) QUEUETY_TEST_EXAMPLES=$(EXAMPLES) $(BIN)/pytest tests/sql/test_state_machine.py $(ARGS)

# One stamp for each extra, so that the demo does not wait for the test tools.
$(VENV)/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)
