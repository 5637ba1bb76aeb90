# The fake driver, for tests that are not written in Go.
build/fake/libcuda.so.1: $(shell find internal/testing/fakecuda/csrc -type f)
	$(MAKE) -B -C internal/testing/fakecuda/csrc OUT=../../../../build/fake

.PHONY: test-gorgonia test-gpu-gorgonia test-gpu-devices bench-host-pages

# gorgonia.org/cu needs cuda.h of CUDA 12, which this wheel of NVIDIA's holds.
CUDA_HEADERS := .tools/cuda12/nvidia/cuda_runtime/include
$(CUDA_HEADERS)/cuda.h:
	python3 -m pip install --quiet --disable-pip-version-check --no-deps --upgrade --target .tools/cuda12 nvidia-cuda-runtime-cu12==12.9.79

# New CGO_CFLAGS rebuild every cgo package, but only they come before the folders that gorgonia names.
OTHER_CUDA_HEADER := $(wildcard $(addsuffix /include/cuda.h,/usr /usr/local/cuda /opt/cuda))
GORGONIA_INCLUDE := $(if $(OTHER_CUDA_HEADER),CGO_CFLAGS=-I,C_INCLUDE_PATH=)$(abspath $(CUDA_HEADERS))
# The fake driver lacks many calls that gorgonia names; go-nvml's link flags allow that.
GORGONIA_GO = $(GORGONIA_INCLUDE) LIBRARY_PATH=$(abspath build/fake) go

build/gorgonia.test: $(CUDA_HEADERS)/cuda.h build/fake/libcuda.so.1 go-decides
	$(GORGONIA_GO) vet -tags gorgonia ./engine/gorgonia
	$(GORGONIA_GO) test -tags gorgonia -c -o $@ ./engine/gorgonia

CI_TARGETS += test-gorgonia
test-gorgonia: build/gorgonia.test
	LD_LIBRARY_PATH=build/fake $<

GPU_TARGETS += test-gpu-devices test-gpu-gorgonia
test-gpu-gorgonia: build/gorgonia.test
	$<

# One package at a time: some tests count the card's free memory.
test-gpu-devices:
	GPUPOLICY_TEST_GPU=1 go test -p 1 -count 1 ./internal/testing/conformance ./internal/gpu/verify

bench-host-pages:
	GPUPOLICY_TEST_GPU=1 go test -run '^$$' -bench HostPages -benchtime 10x ./internal/testing/conformance
