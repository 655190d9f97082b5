# Each target sets up what it needs in $(VENV). PYTHON must be 3.11 or newer.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# micromamba, mamba or conda. Only test-torchvision needs it.
CONDA ?= micromamba
TORCHVISION_ENV ?= $(VENV)/torchvision

# pip compiles on one core, which takes most of an install. Some packages hold files that do not compile.
install = $(BIN)/python -m pip install --quiet --no-compile --editable $(1) && \
	($(BIN)/python -m compileall -qq -j 0 $(VENV)/lib yobx || true)

.PHONY: demo test test-slow test-pretrained test-torchvision lint benchmark benchmark-runtimes

demo: $(VENV)/.installed
	mkdir -p build
	TF_CPP_MIN_LOG_LEVEL=3 $(BIN)/python examples/export_keras.py build/stripes.onnx

test: lint
	$(BIN)/python -m pytest -n 2 --dist worksteal -q

test-slow: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n 2 --dist worksteal -q -m slow

test-pretrained: $(VENV)/transformers/.installed $(VENV)/keras-hub/.installed
	TF_USE_LEGACY_KERAS=1 USE_TORCH=0 $(VENV)/transformers/bin/pytest -v -s -m pretrained tests/pretrained/test_transformers.py
	$(VENV)/keras-hub/bin/pytest -v -s -m pretrained tests/pretrained/test_keras_hub.py

test-torchvision: $(TORCHVISION_ENV)/.installed
	$(TORCHVISION_ENV)/bin/python -m pytest -q -m torchvision tests/torch/ops/test_vision.py

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.installed-benchmark
	$(BIN)/python -m benchmarks.command
	$(BIN)/python -m benchmarks.conversion
	$(BIN)/python -m benchmarks.latency
	$(BIN)/python -m benchmarks.pytorch
	$(BIN)/python -m benchmarks.tflite
	$(BIN)/python -m benchmarks.stablehlo
	$(BIN)/python -m benchmarks.keras_backends
	$(BIN)/python -m benchmarks.optimizing
	$(BIN)/python -m benchmarks.precision
	$(BIN)/python -m benchmarks.verdicts
	$(BIN)/python -m benchmarks.tf2onnx_tests

benchmark-runtimes: $(VENV)/.installed-benchmark $(VENV)/runtimes/.installed
	$(BIN)/python -m benchmarks.runtimes

# The older versions go into folders of their own. onnxruntime-web needs Node.js.
$(VENV)/runtimes/.installed: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --upgrade --target $(@D)/onnxruntime "onnxruntime==1.17.*" "numpy<2"
	$(BIN)/python -m pip install --quiet --upgrade --target $(@D)/opencv --no-deps "opencv-python-headless==4.11.*"
	npm install --silent --prefix $(@D) onnxruntime-web
	touch $@

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(call install,.)
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(call install,".[$*]")
	touch $@

# conda-forge builds torchvision for the CPU build of PyTorch. These tests need no TensorFlow.
$(TORCHVISION_ENV)/.installed:
	$(CONDA) create --yes --quiet --prefix $(abspath $(@D)) --override-channels --channel conda-forge \
		python=3.11 pip "pytorch=2.13.0=cpu*" "torchvision=0.28.0=cpu*"
	$(@D)/bin/python -m pip install --quiet h5py hypothesis ml_dtypes onnx onnx-ir onnxruntime pytest rich typer
	touch $@

$(VENV)/%/.installed: tests/pretrained/%.txt pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable . --requirement $< hypothesis pytest
	touch $@
