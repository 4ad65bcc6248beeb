# Each target makes the virtual environment that it needs.
PYTHON ?= python3
BIN := .venv/bin
# The checkout is installed as it is. A compiled copy goes before it on the path, where it is wanted.
EDIT := BROKERD_PURE=1 $(BIN)/pip install --quiet --editable
COMPILED := $(CURDIR)/.venv/compiled
REQUIRE_COMPILED := PYTHONPATH=$(COMPILED) $(BIN)/brokerd --version | grep compiled
SOURCES := $(shell find brokerd client protocol -type f -not -path '*/__pycache__/*')
PYTEST := $(BIN)/pytest --numprocesses 4 --dist worksteal

# The tests start hundreds of processes. Without cached bytecode, each would parse the source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: serve demo bench compare fairness test test-tools test-compiled simulate simulate-compiled \
	bank lint wheel docs

serve: .venv/runtime
	$(BIN)/brokerd serve

demo: .venv/runtime
	$(BIN)/brokerd demo

bench: .venv/compiled.made
	PYTHONPATH=$(COMPILED) $(BIN)/brokerd bench $(ARGS)

# Options go in ARGS, as in: make compare ARGS="--seconds 1 --systems brokerd,redis"
compare: .venv/compare .venv/compiled.made
	PYTHONPATH=$(COMPILED) $(BIN)/python -P -m bench $(ARGS)

# ARGS="dialogs op:post" runs some of it, and ARGS="--list" names the cases.
fairness: .venv/runtime
	$(BIN)/python -m bench.fairness $(ARGS)

test: .venv/dev
	$(PYTEST) -m "not tools"

test-tools: .venv/dev
	$(PYTEST) -m tools

test-compiled: .venv/dev .venv/compiled.made
	$(REQUIRE_COMPILED)
	PYTHONPATH=$(COMPILED) $(PYTEST) -m "not tools" --ignore tests/simulation $(ARGS)

# ARGS="--minutes 60", or ARGS="--seed 17" to replay one. With --cluster, nodes fail over.
simulate: .venv/dev
	PYTHONPATH=tests $(BIN)/python -m simulation $(ARGS)

# The simulator replaces parts of the client, so only the daemon is compiled.
simulate-compiled: .venv/dev .venv/compiled.made
	$(REQUIRE_COMPILED)
	PYTHONPATH=tests:client:$(COMPILED) $(BIN)/python -P -m simulation $(ARGS)

# ARGS="--seconds 3600". It needs PostgreSQL's server programs, unless ARGS has --no-cluster.
bank: .venv/dev
	$(BIN)/python tests/bank.py $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: .venv/dev
	$(BIN)/python -m build --outdir dist
	$(BIN)/python -m build --outdir dist client

# Rewrites the reference tables that come from the code.
docs: .venv/dev
	$(BIN)/python tests/reference.py

.venv/runtime: pyproject.toml
	$(PYTHON) -m venv .venv
	$(EDIT) .
	touch $@

.venv/dev: .venv/runtime
	$(EDIT) '.[dev]'
	touch $@

.venv/compare: .venv/runtime
	$(EDIT) '.[compare]'
	touch $@

.venv/compiled.made: .venv/runtime hatch_build.py $(SOURCES)
	rm -rf $(COMPILED)
	$(BIN)/pip install --quiet --no-deps --target $(COMPILED) .
	PYTHONPATH=$(COMPILED) $(BIN)/brokerd --version
	touch $@
