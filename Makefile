PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint reference lacking-names

demo: .venv/installed
	$(BIN)/refluid demo

test: .venv/installed
	$(BIN)/pytest -q -n auto

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: .venv/installed
	$(BIN)/python docs/make_reference.py

lacking-names: .venv/installed
	$(BIN)/python scripts/list_lacking_names.py $(FLUID_PYTHON)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -e '.[dev]'
	touch $@
