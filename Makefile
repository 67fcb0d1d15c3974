PYTHON ?= python3
VENV ?= .venv
WHEEL_VENV := .venv-wheel
CUDA_VENV := .venv-cuda
CUDA_TORCH := torch==2.14.1
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
export DS_BUILD_OPS := 0

.PHONY: install install-dev install-wheel demo check test test-long gpu-check gpu-rehearsal lint

install: $(VENV)/.installed

install-dev: $(VENV)/.installed-dev

install-wheel: $(WHEEL_VENV)/.installed

demo: $(VENV)/.installed
	$(BIN)/dbert demo

# What to run while editing: no job, server or compiler, and no public corpus.
check: lint
	env -u DBERT_CORPORA DBERT_QUICK_TESTS=1 $(BIN)/pytest -n 2 -q -rfE

# Three workers for two cores, since many tests wait. tests/scheduling.py orders the files.
test: $(VENV)/.installed-dev install-wheel
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder

test-long: $(VENV)/.installed-dev
	$(BIN)/pytest -n 2 -m long

# In the environment that trains, which needs pytest too. It installs nothing, since compute nodes often have no network.
gpu-check:
	$(PYTHON) -m benchmarks.gpu_check

# Needs nvcc and no GPU. For example: make gpu-rehearsal FLAGS="--parts weibo --compile false"
gpu-rehearsal: $(CUDA_VENV)/.installed
	@$(CUDA_VENV)/bin/python -m tests.null_gpu $(FLAGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $(VENV)/.installed $@

# The null GPU stands in for the libraries that this build of torch calls, which are CUDA 13's.
$(CUDA_VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(CUDA_VENV)
	grep -vE '^(torch|triton)==' constraints.txt > $(CUDA_VENV)/constraints.txt
	$(CUDA_VENV)/bin/pip install --quiet -c $(CUDA_VENV)/constraints.txt -e . $(CUDA_TORCH) pytest hypothesis
	touch $@

# For tests/test_wheel.py: the wheel and what it depends on, and nothing else.
$(WHEEL_VENV)/.installed: pyproject.toml constraints.txt $(shell find dbert ds_configs kernels -type f ! -name '*.pyc')
	$(PYTHON) -m venv $(WHEEL_VENV)
	rm -rf $(WHEEL_VENV)/dist
	$(WHEEL_VENV)/bin/pip wheel --quiet --no-deps --wheel-dir $(WHEEL_VENV)/dist .
	[ ! -e $(WHEEL_VENV)/bin/dbert ] || $(WHEEL_VENV)/bin/pip uninstall --quiet --yes dbert
	$(WHEEL_VENV)/bin/pip install --quiet -c constraints.txt $(WHEEL_VENV)/dist/*.whl
	touch $@
