PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# NAME and ARGS reach the command through the environment, so neither make nor the shell expands them.
unexport NAME ARGS
export POLA_NAME := $(value NAME)
export POLA_ARGS := $(value ARGS)
WITH_ARGS := $(BIN)/python -c 'import os, shlex, sys; \
	os.execv(sys.argv[1], sys.argv[1:] + shlex.split(os.environ["POLA_ARGS"]))'
# A file's tests share compiled programs, so one worker gets them all.
PYTEST := $(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

.PHONY: help experiment test test-all check docs bench gpu-check

help:
	@echo 'make experiment NAME=reciprocity [ARGS="seeds=4"]  train an experiment; without NAME, list them'
	@echo 'make test [ARGS="-k coin"]                         run the tests, but for the slow ones'
	@echo 'make test-all [ARGS="-k coin"]                     run all the tests'
	@echo 'make check                                         run ruff, pyright and import-linter'
	@echo 'make docs                                          rewrite docs/api.md from the docstrings'
	@echo 'make bench [ARGS="--codes pool"]                   measure the cost of 2 to 1,024 agents'
	@echo 'make gpu-check                                     check and time the device that JAX finds'

experiment: $(VENV)/installed
	@[ -n "$$POLA_NAME" ] || exec $(BIN)/pola-eqx list; \
		exec $(WITH_ARGS) $(BIN)/pola-eqx run "$$POLA_NAME"

test: $(VENV)/installed-dev
	@exec $(WITH_ARGS) $(PYTEST) -m 'not slow'

test-all: $(VENV)/installed-dev
	@exec $(WITH_ARGS) $(PYTEST)

check: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright --pythonpath $(BIN)/python
	$(BIN)/lint-imports

docs: $(VENV)/installed
	$(BIN)/python docs/write_api.py

bench: $(VENV)/installed
	@PYTHONPATH=experiments exec $(WITH_ARGS) $(BIN)/python -m benchmarks.scaling

gpu-check: $(VENV)/installed-dev
	@PYTHONPATH=experiments exec $(BIN)/python -m benchmarks.device

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or \
		sys.exit("Python 3.11 or later is needed: try make PYTHON=python3.11 ...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/pip
	@echo 'Installing into $(VENV) ...'
	@$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/pip
	@echo 'Installing the development tools into $(VENV) ...'
	@$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $(VENV)/installed $@
