PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
RIVALS ?= $(VENV)-rivals
# pip, or the uv that UV names.
INSTALL = $(if $(UV),$(UV) pip install --python $(@D),$(@D)/bin/python -m pip install) --quiet

.PHONY: run test lowest lint wheel reproduce results benchmark rivals

run: $(VENV)/.base
	$(BIN)/python -m experiments.synthetic --d=10

test: $(VENV)/.dev
	$(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder

# TESTS narrows it, as in `make lowest TESTS=tests/test_stored.py`.
lowest: $(VENV)-lowest/.pinned
	$(VENV)-lowest/bin/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder $(TESTS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: $(VENV)/.dev
	bash .ci/wheel $(BIN)/python

reproduce: $(VENV)/.base
	$(BIN)/python -m experiments.reproduce

# It needs CRL_JAX_DATA, a checkout of the last release in RELEASE, and Linux.
results: $(VENV)/.benchmark
	$(BIN)/python -m benchmarks.results

benchmark: $(VENV)/.benchmark
	$(BIN)/python -m benchmarks.speed

# pertpy needs Python 3.12 or newer, as in `make rivals PYTHON=python3.12`.
rivals: $(VENV)/.base $(RIVALS)/.rivals
	$(BIN)/python -m benchmarks.rivals --rivals_python=$(RIVALS)/bin/python

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable .
	touch $@

$(VENV)-lowest/.pinned: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(PYTHON) .ci/lowest.py >$(@D)/pins.txt
	$(INSTALL) --requirement $(@D)/pins.txt pytest pytest-xdist
	touch $@

$(RIVALS)/.rivals: benchmarks/rivals/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(INSTALL) --requirement $<
	touch $@

$(VENV)/.dev $(VENV)/.benchmark: $(VENV)/.%: $(VENV)/.base
	$(INSTALL) --editable ".[$*]"
	touch $@
