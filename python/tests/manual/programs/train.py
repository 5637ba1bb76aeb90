#!/usr/bin/env python3
"""The reader's CUDA program. It fails unless a pool serves it, and lasts until its input ends."""

import ctypes
import os
import sys
from pathlib import Path

cuda = ctypes.CDLL("libcuda.so.1")
context, weights, batch = ctypes.c_void_p(), ctypes.c_uint64(), ctypes.c_uint64()
assert cuda.cuInit(0) == 0
assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
assert cuda.cuCtxSetCurrent(context) == 0
assert cuda.cuMemAlloc_v2(ctypes.byref(weights), ctypes.c_size_t(64 << 20)) == 0
assert cuda.cuMemAlloc_v2(ctypes.byref(batch), ctypes.c_size_t(128 << 20)) == 0
assert cuda.cuMemFree_v2(batch) == 0
assert Path(os.environ["GPUPOLICY_CONTROL_DIR"], f"{os.getpid()}.sock").exists(), "there is no pool"
print("ready", flush=True)
sys.stdin.read()
