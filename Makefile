PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin

LLAMA := $(CURDIR)/.venv/llama
export PATH := $(PATH):$(LLAMA)/bin

.PHONY: install demo test test-slow lint bench study llama-server

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[all,dev]'
	touch $@

demo: install
	$(BIN)/agent-r run --preset demo --out runs/demo

# One torch thread for each test process, or they slow one another down several times.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4

test: install
	$(PYTEST) -m "not slow"

test-slow: install
	$(PYTEST) -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: install llama-server
	PYTHONPATH=tests $(BIN)/python -m benchmarks $(ONLY)

study: install
	$(BIN)/python -m studies.textcraft $(OPTIONS)

# A peer for the benchmarks and a real server for the tests. Both go on without it.
llama-server: install
	@command -v llama-server >/dev/null || ! command -v micromamba >/dev/null || \
	  micromamba create --quiet --yes --prefix $(LLAMA) --channel conda-forge llama.cpp
