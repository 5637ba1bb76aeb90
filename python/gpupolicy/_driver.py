"""The few calls to the CUDA driver that the adapters need beside the pool's."""

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator
from ctypes import byref, c_char_p, c_int, c_void_p

from ._errors import Error

_NOT_INITIALIZED = 3  # CUDA_ERROR_NOT_INITIALIZED
PER_THREAD_STREAM = 2  # CU_STREAM_PER_THREAD


@functools.cache
def _library() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


def present() -> bool:
    """Whether the machine has a driver. This does not initialise it."""
    return _library() is not None


def initialised() -> bool:
    """Whether this process has used CUDA. This neither loads nor initialises the driver."""
    try:
        library = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    return bool(library.cuCtxGetCurrent(byref(c_void_p())) != _NOT_INITIALIZED)


def succeeds(name: str, *arguments: object) -> bool:
    function = getattr(_library(), name, None)
    return function is not None and function(*arguments) == 0


def call(name: str, *arguments: object) -> None:
    library = _library()
    if library is None:
        raise Error("there is no NVIDIA driver here: libcuda.so.1 cannot be loaded")
    if status := getattr(library, name)(*arguments):
        reason = c_char_p()
        library.cuGetErrorString(status, byref(reason))
        raise Error(f"{name}: {(reason.value or b'unknown error').decode()} (CUDA error {status})")


def current_device() -> int | None:
    """The device of this thread's context, if it has one. This initialises nothing."""
    device = c_int()
    return device.value if succeeds("cuCtxGetDevice", byref(device)) else None


@contextlib.contextmanager
def context(device: int) -> Iterator[None]:
    """Make the device's primary context, which the pool uses, current for a block."""
    call("cuCtxPushCurrent_v2", _primary_context(device))
    try:
        yield
    finally:
        call("cuCtxPopCurrent_v2", byref(c_void_p()))


@functools.cache
def _primary_context(ordinal: int) -> c_void_p:
    device, handle = c_int(), c_void_p()
    call("cuInit", 0)
    call("cuDeviceGet", byref(device), ordinal)
    call("cuDevicePrimaryCtxRetain", byref(handle), device)
    return handle
