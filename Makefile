PYTHON ?= python3
EXTRAS ?= dev
VENV ?= .venv
BIN = $(VENV)/bin

# The tests import a small part of what they install, and compile that part once.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test

# Trains examples/mnist.py. DATA=folder names a folder that holds mnist.npz.
demo: $(VENV)/installed
	$(BIN)/hasten run examples/mnist.py $(ARGS)

test: $(VENV)/installed-$(EXTRAS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable '.[$*]'
	touch $@
