PYTHON ?= python3
EXTRAS ?= dev
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test

# Trains examples/mnist.py. DATA=folder names a folder that holds mnist.npz.
demo: $(VENV)/installed
	$(BIN)/hasten run examples/mnist.py $(ARGS)

test: $(VENV)/installed-$(EXTRAS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest --numprocesses auto --maxprocesses 4

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
