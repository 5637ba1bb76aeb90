# Builds the fake libcuda.so.1 and libnvidia-ml.so.1 into $(OUT).
OUT ?= .
FLAGS = -std=gnu11 -O2 -g -Wall -Wextra -Werror -fPIC -shared -pthread

$(OUT)/libnvidia-ml.so.1: nvml/nvml.c $(OUT)/libcuda.so.1
	$(CC) $(FLAGS) -Wl,-soname,libnvidia-ml.so.1 -Wl,-rpath,'$$ORIGIN' -o $@ $^

# -Bsymbolic, as in the real one: an interposer must not catch the driver's calls to itself.
$(OUT)/libcuda.so.1: $(wildcard *.c) fake.h
	mkdir -p $(OUT)
	$(CC) $(FLAGS) -fvisibility=hidden -Wl,-soname,libcuda.so.1 -Wl,-Bsymbolic -Wl,-z,nodelete -o $@ $(filter %.c,$^)
	ln -sf libcuda.so.1 $(OUT)/libcuda.so
