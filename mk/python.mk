# The Python package: its tests on the fake driver and on a card, and its linters.

PYTHON ?= python3
VENV := .tools/venv
VENV_READY := $(VENV)/ready

.PHONY: test-python lint-python test-torch-adapter test-gpu-python

$(VENV_READY): python/requirements-dev.txt
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check -r $<
	@touch $@

TEST_TARGETS += test-python
test-python: $(VENV_READY) libs build/bin/gpupolicy build/fake/libcuda.so.1
	$(VENV)/bin/pytest

# This downloads PyTorch's wheel, of about 500 MB, and keeps a few files of it.
.tools/torch/ready: python/tests/torch_adapter/fetch.py | $(VENV_READY)
	rm -rf $(@D)
	$(VENV)/bin/python $< $(@D)
	@touch $@

CI_TARGETS += test-torch-adapter
test-torch-adapter: .tools/torch/ready libs build/bin/gpupolicy build/fake/libcuda.so.1
	$(VENV)/bin/pytest python/tests/torch_adapter

# $(PYTHON) must have pytest, PyTorch, torchvision, transformers, peft, CuPy, numba-cuda and RMM.
GPU_TARGETS += test-gpu-python
test-gpu-python: libs build/bin/gpupolicy
	$(PYTHON) -m pytest python/tests/gpu

LINT_TARGETS += lint-python
lint-python: $(VENV_READY)
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check python internal/testing/release
	$(VENV)/bin/mypy
