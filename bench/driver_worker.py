"""A bare context on the first card, which calls the driver as it is asked to, with a JSON line each way."""

import ctypes
import functools
import json
import sys
import time
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p

GIB = 2**30
driver = ctypes.CDLL("libcuda.so.1")


class DriverError(Exception):
    pass


def call(name: str, *arguments: object) -> None:
    if not hasattr(driver, name):
        raise DriverError(f"the driver has no {name}")
    if status := getattr(driver, name)(*arguments):
        text = c_char_p()
        driver.cuGetErrorName(status, byref(text))
        raise DriverError(f"{name}: {text.value.decode() if text.value else status}")


def allocate(size: int) -> c_uint64:
    address = c_uint64()
    call("cuMemAlloc_v2", byref(address), c_size_t(size))
    return address


def free() -> dict[str, int]:
    size = c_size_t()
    call("cuMemGetInfo_v2", byref(size), byref(c_size_t()))
    return {"bytes": size.value}


def hog(leave: int) -> dict[str, int]:
    allocate(free()["bytes"] - leave)
    return free()


@functools.cache
def buffers() -> tuple[c_uint64, c_void_p]:
    pinned = c_void_p()
    call("cuMemAllocHost_v2", byref(pinned), c_size_t(GIB))
    return allocate(GIB), pinned


def copy(size: int, out: bool) -> dict[str, float]:
    """The same GiB goes again and again, since pinning takes far longer than copying."""
    device, pinned = buffers()
    name, ends = ("cuMemcpyDtoHAsync_v2", (pinned, device)) if out else ("cuMemcpyHtoDAsync_v2", (device, pinned))
    began = time.perf_counter()
    for done in range(0, size, GIB):
        call(name, *ends, c_size_t(min(GIB, size - done)), None)
    call("cuCtxSynchronize")
    return {"seconds": time.perf_counter() - began}


def checkpoint(pid: int, steps: list[str]) -> dict[str, object]:
    began = time.perf_counter()
    try:
        for step in steps:
            call(f"cuCheckpointProcess{step}", pid, (c_uint64 * 8)())  # each takes 64 bytes of options
    except DriverError as error:
        return {"error": str(error)}
    return {"seconds": time.perf_counter() - began}


def main() -> None:
    device, context = c_int(), c_void_p()
    call("cuInit", 0)
    call("cuDeviceGet", byref(device), 0)
    call("cuDevicePrimaryCtxRetain", byref(context), device)
    call("cuCtxSetCurrent", context)
    print("ready", flush=True)
    actions = {action.__name__: action for action in (free, hog, copy, checkpoint)}
    for request in map(json.loads, sys.stdin):
        print(json.dumps(actions[request.pop("do")](**request)), flush=True)


if __name__ == "__main__":
    main()
