# Each target sets up the virtual environment that it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet
MODELS := build/pretrained

.PHONY: demo test test-older-cpus test-oldest-torch lint fixtures pretrained conformance sweep sweep-generation bench fuzz large clean

demo: $(VENV)/.base
	$(BIN)/tracedmodule demo

# One BLAS thread each, or the test processes starve one another.
test: $(VENV)/.test
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist loadfile

# No test may depend on the processor. On x86, this keeps oneDNN, torch, MKL, NumPy and OpenBLAS to AVX2, then to SSE4.
NO_AVX512 := X86_V4 AVX512_ICL AVX512_SPR
test-older-cpus:
	ONEDNN_MAX_CPU_ISA=AVX2 ATEN_CPU_CAPABILITY=avx2 MKL_ENABLE_INSTRUCTIONS=AVX2 \
		NPY_DISABLE_CPU_FEATURES="$(NO_AVX512)" OPENBLAS_CORETYPE=Haswell $(MAKE) test
	ONEDNN_MAX_CPU_ISA=SSE41 ATEN_CPU_CAPABILITY=default MKL_ENABLE_INSTRUCTIONS=SSE4_2 \
		NPY_DISABLE_CPU_FEATURES="X86_V3 $(NO_AVX512)" OPENBLAS_CORETYPE=Nehalem $(MAKE) test

# The oldest torch that tracing supports. conda-forge has a small CPU build of it.
OLDEST := .venv-oldest-torch
test-oldest-torch: $(OLDEST)/.test
	OMP_NUM_THREADS=1 $(OLDEST)/bin/python -m pytest -q -n auto --maxprocesses 4 --dist loadfile \
		tests/tracing/torch tests/aten tests/backends/torch tests/export/test_to_torch.py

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
	$(BIN)/python -m tests.fuzz.fuzz_pt2 -max_total_time=1200
	$(BIN)/python -m tests.fuzz.fuzz_torchscript -max_total_time=1200

# The second environment has this package and its required dependencies, and nothing else. It then gets the
# extras for preprocessing, and still no torch.
pretrained: $(VENV)/.test
	$(BIN)/python tests/pretrained/trace_models.py $(MODELS)
	$(PYTHON) -m venv --clear .venv-bare
	.venv-bare/bin/python -m pip install --quiet .
	.venv-bare/bin/python tests/pretrained/run_models.py $(MODELS)
	$(INSTALL) --group pretrained
	$(BIN)/python tests/pretrained/trace_with_command.py $(MODELS)/command
	.venv-bare/bin/python -m pip install --quiet ".[text,image,audio]"
	.venv-bare/bin/python tests/pretrained/run_with_command.py $(MODELS)/command

conformance: $(VENV)/.test
	OMP_NUM_THREADS=1 $(BIN)/python -m tests.conformance

# timm lies apart, where the other targets do not see it: without torchvision it would break transformers' imports.
sweep: $(VENV)/.test
	$(INSTALL) --no-deps --upgrade --target build/timm timm
	OMP_NUM_THREADS=1 PYTHONPATH=build/timm $(BIN)/python -m tests.sweep

sweep-generation: $(VENV)/.test
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m tests.sweep.generators --seconds 300

bench: $(VENV)/.test
	$(INSTALL) --group bench
	$(BIN)/python -m benchmarks

clean:
	rm -rf $(VENV) .venv-bare $(OLDEST) build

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

$(OLDEST)/.test: pyproject.toml
	micromamba create --yes --quiet --prefix ./$(OLDEST) --channel conda-forge python=3.11 pytorch-cpu=2.4.1 "pip>=25.1"
	$(OLDEST)/bin/python -m pip install --quiet --editable . --group test
	touch $@
