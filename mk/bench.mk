# The comparison with other allocators, and the soak test on a card.

.PHONY: bench bench-arbiter bench-gate bench-gate-call bench-pause bench-share test-gpu-soak

# BENCH takes the options of bench/run.py, such as --sections jobs --repeats 3.
bench: libs build/bin/gpupolicy build/bench/pair
	PYTHONPATH=python$${PYTHONPATH:+:$$PYTHONPATH} python3 bench/run.py --json build/bench/results.json $(BENCH)

bench-gate: libs build/bin/gpupolicy
	python3 bench/run.py --sections gate-moves gate-jax gate-torch $(BENCH)

bench-share: libs build/bin/gpupolicy
	python3 bench/run.py --sections share $(BENCH)

bench-arbiter: libs build/bin/gpupolicy build/fake/libcuda.so.1
	@mkdir -p build/bench
	$(CC) -O2 -Wall -Wextra -Werror -o build/bench/member capi/testdata/member.c -Icapi -L$(CAPI_OUT) -Lbuild/fake \
		-lgpupolicy -lcuda -Wl,-rpath,$(abspath $(CAPI_OUT))
	python3 bench/arbiter.py $(BENCH)

bench-gate-call: libs build/bin/gpupolicy build/fake/libcuda.so.1
	@mkdir -p build/bench
	$(CC) -O2 -Wall -Wextra -Werror -o build/bench/gate_call bench/gate_call.c -ldl
	@for gate in off on off on off on; do printf 'gate %s: ' $$gate; \
		GPUPOLICY_GATE=$$gate LD_LIBRARY_PATH=build/fake build/bin/gpupolicy run -- build/bench/gate_call || exit; done

bench-pause: libs build/bin/gpupolicy
	PYTHONPATH=python$${PYTHONPATH:+:$$PYTHONPATH} python3 bench/pause.py

TORCH_DIR = $(shell python3 -c 'import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])')

build/bench/pair: bench/pair/c_api.cpp capi/gpupolicy.h
	@mkdir -p $(@D)
	nvcc -O2 -std=c++17 -cudart shared -o $@ $< -Icapi -I$(TORCH_DIR)/include -L$(CAPI_OUT) -L$(TORCH_DIR)/lib \
		-lgpupolicy -lc10 -lc10_cuda -Xlinker -rpath=$(abspath $(CAPI_OUT)):$(TORCH_DIR)/lib,--allow-shlib-undefined

GPU_TARGETS += test-gpu-soak
test-gpu-soak:
	GPUPOLICY_TEST_GPU=1 go test -count 1 -v ./internal/testing/soak -soak 3m
