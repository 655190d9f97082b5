# Each target sets up what it needs in $(VENV). PYTHON must be 3.11 or newer.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-slow lint benchmark

demo: $(VENV)/.installed
	mkdir -p build
	TF_CPP_MIN_LOG_LEVEL=3 $(BIN)/python examples/export_keras.py build/stripes.onnx

test: lint
	$(BIN)/python -m pytest -n 2 -q

test-slow: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n 2 -q -m slow

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.installed-benchmark
	$(BIN)/python -m benchmarks.conversion
	$(BIN)/python -m benchmarks.latency
	$(BIN)/python -m benchmarks.pytorch

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
