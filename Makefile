PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test lint wheel reproduce benchmark

run: $(VENV)/.base
	$(BIN)/python -m experiments.synthetic --d=10

test: $(VENV)/.dev
	$(BIN)/python -m pytest -n 2 --dist loadfile

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: $(VENV)/.dev
	bash .ci/wheel $(BIN)/python

reproduce: $(VENV)/.base
	$(BIN)/python -m experiments.reproduce

benchmark: $(VENV)/.benchmark
	$(BIN)/python -m benchmarks.speed

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.dev $(VENV)/.benchmark: $(VENV)/.%: $(VENV)/.base
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
