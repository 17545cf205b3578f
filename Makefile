PYTHON ?= python3
NEWEST_PYTHON ?= python3.14
BIN := .venv/bin
UV := $(BIN)/uv --quiet
# What depends most on the versions of Python and of the libraries.
SHORT_TESTS := tests/cli tests/compat/test_alias.py tests/compat/test_bundling.py tests/formats \
	tests/onnx tests/ops/test_custom.py tests/backends/cpu/test_disk_cache.py

.PHONY: demo test test-oldest test-newest wine lint reference lacking-names

demo: .venv/installed
	$(BIN)/refluid demo

test: .venv/installed
	$(BIN)/pytest -q -n auto

test-oldest: .venv/installed
	$(UV) venv --clear --python $(BIN)/python .venv/oldest
	$(UV) pip install --python .venv/oldest --resolution lowest-direct -e ".[onnx]"
	$(UV) pip install --python .venv/oldest hypothesis pytest pytest-xdist pyyaml safetensors
	.venv/oldest/bin/python -m pytest -q -n auto $(SHORT_TESTS)

test-newest: .venv/installed
	$(UV) venv --clear --python $(NEWEST_PYTHON) .venv/newest
	$(UV) pip install --python .venv/newest -e ".[dev]" pyinstaller
	.venv/newest/bin/python -m pytest -q -n auto $(SHORT_TESTS)

# Needs Wine and micromamba. NumPy needs Microsoft's own C library, which comes with that Python.
wine: export WINEPREFIX := $(CURDIR)/.venv/wine
wine: export WINEDLLOVERRIDES := ucrtbase=n,b
wine: export WINEDEBUG := -all
wine: .venv/installed
	test -d .venv/windows/python || \
		micromamba create -qy -p ./.venv/windows/python --platform win-64 -c conda-forge python=3.11
	$(UV) pip install --python-platform windows --python-version 3.11 \
		--target .venv/windows/python/Lib/site-packages --reinstall-package refluid .
	wine winecfg -v win10
	wine .venv/windows/python/python.exe scripts/smoke_test.py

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
	$(BIN)/python -m pip install -q -e ".[dev]"
	touch $@
