PYTHON ?= python3
BIN := .venv/bin
MINIMUM ?= .venv/minimum
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo)

.PHONY: setup browser demo test test-minimum lint bench gpu-check

setup: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

# The tests of pages drive Chromium. This installs Debian's, unless there is one.
browser:
	command -v chromium || command -v google-chrome || $(AS_ROOT) sh -c \
		'apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends chromium'

demo: setup
	$(BIN)/segrow demo

# Tiny networks gain little from threads, so each core gets a process. Reordered, the demo's one
# long test would come last and run alone.
test: setup
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 \
		--dist loadfile --no-loadscope-reorder

# The tests, with every dependency at the least version that pyproject.toml allows.
test-minimum:
	$(PYTHON) -m venv $(MINIMUM)
	$(PYTHON) tests/minimum_versions.py > $(MINIMUM)/constraints.txt
	$(MINIMUM)/bin/python -m pip install --quiet --constraint $(MINIMUM)/constraints.txt --editable ".[dev]"
	$(MINIMUM)/bin/python -m pytest $(TESTS)

bench: setup
	$(BIN)/python benchmarks/speed

# It installs nothing, so it needs no network. Without .venv, PYTHON must have segrow[onnx].
gpu-check:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) benchmarks/gpu_check.py $(OPTIONS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
