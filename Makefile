PYTHON ?= python3
DEMO_SECONDS ?= 20
BIN := .venv/bin

.PHONY: demo test lint bench chaos broker lock

demo: .venv/has-product
	$(BIN)/stream-linreg demo --seconds $(DEMO_SECONDS) $(ARGS)

test: .venv/has-test
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: .venv/has-test .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

bench: .venv/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

chaos: .venv/has-test
	$(BIN)/python -m tests.chaos --faults 200 $(ARGS)

broker:
	$(PYTHON) services/kafka/broker.py $(ARGS)

# Needs uv.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header \
		--no-annotate --output-file constraints.txt pyproject.toml

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-product: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/has-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@
