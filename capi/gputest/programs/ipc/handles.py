"""CuPy shares an array, and a block of cudaMalloc, by the runtime's IPC handles. For `gpupolicy run`."""

from multiprocessing.connection import Connection

import cupy
from cupy.cuda import runtime
from steps import MIB, eventually, expect, join, pool, say, spawn

SIZE = 41 * MIB + 512


def view(address: int) -> cupy.ndarray:
    return cupy.ndarray(SIZE, "uint8", cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, SIZE, None, 0), 0))


def extremes(address: int) -> tuple[int, int]:
    return int(view(address).min()), int(view(address).max())


def add_one(owner: Connection) -> None:
    while handle := owner.recv():
        address = runtime.ipcOpenMemHandle(handle)
        say(f"opened {handle.hex()} at {address:#x}, of memory type {runtime.pointerGetAttributes(address).type}")
        view(address)[:] += 1
        owner.send(extremes(address))
        if owner.recv() == "look again":
            owner.send(extremes(address))
            owner.recv()
        view(address).sum()  # still queued at the close
        runtime.ipcCloseMemHandle(address)
        runtime.deviceSynchronize()
        owner.send("closed")


def share(what: str, address: int, other: Connection) -> None:
    view(address).fill(1)
    runtime.deviceSynchronize()
    handle = runtime.ipcGetMemHandle(address)
    expect(f"{what} has one handle", runtime.ipcGetMemHandle(address) == handle, True)
    other.send(handle)
    expect(f"{what}, there and here", (other.recv(), extremes(address)), ((2, 2), (2, 2)))


def main() -> None:
    other, process = spawn(add_one)
    array = cupy.empty(SIZE, "uint8")
    share("an array", array.data.ptr, other)
    other.send("close")
    other.recv()
    del array

    block = runtime.malloc(SIZE)
    share("a block", block, other)
    runtime.free(block)
    cupy.full(4 * SIZE, 9, "uint8")
    runtime.deviceSynchronize()
    other.send("look again")
    expect("after its free", other.recv(), (2, 2))
    expect("anchored", pool("anchored_bytes"), SIZE)
    other.send("close")
    other.recv()
    eventually("it has come back", lambda: pool("anchored_bytes") == 0)
    other.send(None)
    join(process)


if __name__ == "__main__":
    main()
