# Each target sets up what it needs: Python packages in .venv, and every download in .cache.
PYTHON ?= python3
BIN := .venv/bin
export POOLCAST_CACHE_DIR ?= $(CURDIR)/.cache

.PHONY: demo test lint soak bench

demo: .venv/installed
	$(BIN)/poolcast demo

test: .venv/installed-dev
	$(BIN)/pytest -n auto --maxprocesses 4

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: .venv/installed-dev
	$(BIN)/python -m tests.faults.soak 10000
	$(BIN)/python -m tests.faults.soak 10000 --fleet

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed
