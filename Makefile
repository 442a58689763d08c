PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

# Installing is quicker if Python compiles only the modules that get imported. It must keep them.
unexport PYTHONDONTWRITEBYTECODE
INSTALL = $(BIN)/pip install --quiet --no-compile --editable

.PHONY: demo test lint check-wheel bench

demo: $(VENV)/has-core
	$(BIN)/python -m bench_data.demo

# Tests run side by side, so XGBoost's own threads would only spin against them.
test: $(VENV)/has-dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal $(ARGS)

lint: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

check-wheel:
	$(PYTHON) -m tests.install.check_install $(ARGS)

bench: $(VENV)/has-bench
	$(BIN)/python -m bench_data.benchmark $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-core: pyproject.toml | $(BIN)/pip
	$(INSTALL) .
	touch $@

$(VENV)/has-dev: pyproject.toml | $(BIN)/pip
	$(INSTALL) '.[dev]'
	touch $@ $(VENV)/has-core

$(VENV)/has-bench: pyproject.toml | $(BIN)/pip
	$(INSTALL) '.[bench]'
	touch $@ $(VENV)/has-core $(VENV)/has-dev
