# The wheel. Its compiled parts are built for an old glibc, with conda-forge's compiler.

WHEEL_ARCH := $(shell uname -m)
WHEEL_TOOLS := .tools/glibc-2.28
WHEEL_CC := $(WHEEL_TOOLS)/bin/$(WHEEL_ARCH)-conda-linux-gnu-gcc
WHEEL_PARTS := build/manylinux
WHEEL_OUT ?= dist
BUILD_WHEEL = $(VENV)/bin/python -m build --wheel --no-isolation

.PHONY: wheel wheel-manylinux wheel-local test-wheel

wheel: $(if $(wildcard $(WHEEL_CC))$(shell command -v micromamba),wheel-manylinux,wheel-local)

wheel-local: $(VENV_READY)
	@echo "with no micromamba, this wheel needs a glibc as new as this machine's" >&2
	$(BUILD_WHEEL) --outdir $(WHEEL_OUT) .

# A sysroot alone would not do: the interposer holds the compiler's unwinder, which is built for one glibc.
$(WHEEL_CC): CONDA_ARCH := $(WHEEL_ARCH:x86_64=64)
$(WHEEL_CC):
	micromamba create -q -y -p "$(abspath $(WHEEL_TOOLS))" -c conda-forge \
		gcc_impl_linux-$(CONDA_ARCH)=14 sysroot_linux-$(CONDA_ARCH)=2.28

# The command is only linked with it, which spares compiling half its packages again.
# The compiler writes its own folder into each file's search path, and patchelf takes that out.
# auditwheel gives the tag, and refuses a wheel that does not earn it.
wheel-manylinux: $(VENV_READY) $(WHEEL_CC)
	rm -rf $(WHEEL_PARTS)
	CC="$(abspath $(WHEEL_CC))" $(MAKE) libs CC="$(abspath $(WHEEL_CC))" CAPI_OUT=$(WHEEL_PARTS)/lib
	go build -o $(WHEEL_PARTS)/bin/gpupolicy \
		-ldflags='-s -w -extld "$(abspath $(WHEEL_CC))" -extldflags "python/old_glibc.c -lresolv"' ./cmd/gpupolicy
	$(VENV)/bin/patchelf --remove-rpath $(WHEEL_PARTS)/bin/gpupolicy $(WHEEL_PARTS)/lib/*.so
	GPUPOLICY_WHEEL_PARTS=$(WHEEL_PARTS) $(BUILD_WHEEL) --outdir $(WHEEL_PARTS) .
	PATH="$(abspath $(VENV))/bin:$$PATH" auditwheel repair --only-plat --plat manylinux_2_28_$(WHEEL_ARCH) \
		--wheel-dir $(WHEEL_OUT) $(WHEEL_PARTS)/*.whl

CI_TARGETS += test-wheel
test-wheel: WHEEL_OUT := $(WHEEL_PARTS)/dist
test-wheel: wheel-manylinux build/fake/libcuda.so.1
	$(VENV)/bin/pytest python/tests/manylinux
