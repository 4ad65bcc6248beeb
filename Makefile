# Each target makes the virtual environment that it needs.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: serve demo bench compare fairness test simulate bank lint wheel docs

serve: .venv/runtime
	$(BIN)/brokerd serve

demo: .venv/runtime
	$(BIN)/brokerd demo

bench: .venv/runtime
	$(BIN)/brokerd bench

# Options go in ARGS, as in: make compare ARGS="--seconds 1 --systems brokerd,redis"
compare: .venv/compare
	$(BIN)/python -m bench $(ARGS)

# ARGS="dialogs op:post" runs some of it, and ARGS="--list" names the cases.
fairness: .venv/runtime
	$(BIN)/python -m bench.fairness $(ARGS)

test: .venv/dev
	$(BIN)/pytest --numprocesses 3 --dist worksteal

# ARGS="--minutes 60", or ARGS="--seed 17" to replay one. With --cluster, nodes fail over.
simulate: .venv/dev
	PYTHONPATH=tests $(BIN)/python -m simulation $(ARGS)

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

# Rewrites the reference tables that come from the code.
docs: .venv/dev
	$(BIN)/python tests/reference.py

.venv/runtime: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev: .venv/runtime
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

.venv/compare: .venv/runtime
	$(BIN)/pip install --quiet --editable '.[compare]'
	touch $@
