"""raw_stranger.py send|receive FILE: stranger.py with the driver's handles."""

import sys
from pathlib import Path

import cupy
from cupy.cuda import runtime

SIZE = 2**24

file = Path(sys.argv[2])
if sys.argv[1] == "send":
    address = runtime.malloc(SIZE)
    runtime.memset(address, 3, SIZE)
    runtime.deviceSynchronize()
    file.write_bytes(runtime.ipcGetMemHandle(address))
    print("sent", flush=True)
    sys.stdin.read()
else:
    address = runtime.ipcOpenMemHandle(file.read_bytes())
    memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, SIZE, None, 0), 0)
    print("mean", cupy.ndarray(SIZE, "uint8", memory).mean())
    runtime.ipcCloseMemHandle(address)
