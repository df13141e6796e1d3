# Each target sets up the virtual environment that it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet
MODELS := build/pretrained

.PHONY: demo test lint fixtures pretrained conformance bench fuzz large clean

demo: $(VENV)/.base
	$(BIN)/tracedmodule demo

# One BLAS thread each, or the test processes starve one another.
test: $(VENV)/.test
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

fixtures: $(VENV)/.test
	$(BIN)/python -m fixtures.freeze

large: $(VENV)/.test
	$(BIN)/python -m pytest -q tests/serialization/large_model.py

fuzz: $(VENV)/.test
	$(INSTALL) atheris
	$(BIN)/python -m tests.fuzz.fuzz_tm -max_total_time=1200
	$(BIN)/python tests/fuzz/fuzz_megengine.py -max_total_time=1200

bench: $(VENV)/.test
	$(BIN)/python -m benchmarks

clean:
	rm -rf $(VENV) .venv-bare build

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) "pip>=25.1"
	$(INSTALL) --editable .
	touch $@

$(VENV)/.test: $(VENV)/.base
	$(INSTALL) --group test --group test-torch
	touch $@

$(VENV)/.lint: $(VENV)/.base
	$(INSTALL) --group lint --group test
	touch $@
