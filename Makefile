PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

# Installing is quicker if Python compiles only the modules that get imported. It must keep them.
unexport PYTHONDONTWRITEBYTECODE
PIP_INSTALL = install --quiet --no-compile
INSTALL = $(BIN)/pip $(PIP_INSTALL) --editable

# The oldest XGBoost that must serve our models has an environment of its own.
SERVING_VENV = $(VENV)/serving
XGBOOST = $(if $(filter Linux,$(shell uname)),xgboost-cpu,xgboost)==2.1.4

.PHONY: demo test lint check-wheel check-serving bench

demo: $(VENV)/has-core
	$(BIN)/python -m bench_data.demo

# Tests run side by side, so XGBoost's own threads would only spin against them.
test: $(VENV)/has-dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal $(ARGS)

lint: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

check-wheel:
	$(PYTHON) -m tests.install.check_install $(FROM)

check-serving: $(VENV)/has-core $(SERVING_VENV)/has-xgboost
	rm -rf $(SERVING_VENV)/cases
	$(BIN)/python -m tests.install.serving_cases $(SERVING_VENV)/cases
	$(SERVING_VENV)/bin/python -m tests.install.serve $(SERVING_VENV)/cases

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

$(SERVING_VENV)/has-xgboost: Makefile | $(BIN)/pip
	$(PYTHON) -m venv --without-pip $(SERVING_VENV)
	$(BIN)/pip --python $(SERVING_VENV) $(PIP_INSTALL) $(XGBOOST) pandas pyarrow
	touch $@
