PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/has-ranvier
	$(BIN)/ranvier demo

test: .venv/has-dev
	$(BIN)/pytest -q -n auto

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-bench
	$(BIN)/python -m benchmarks.training

.venv/has-ranvier: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/has-%: .venv/has-ranvier
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
