"""gpupolicy.h through ctypes. Nothing is loaded until the first call."""

import ctypes
import functools
from ctypes import POINTER, c_char_p, c_int, c_int32, c_size_t, c_uint32, c_uint64, c_void_p

from . import _files
from ._errors import Error, InstallError, InvalidArgumentError, OutOfMemoryError

ALL_DEVICES = -1
EVICTABLE = 1
DISCARD = 1
ON, OFF = 1, 2
OPEN, SWAP, SET_LIMIT = 0, 1, 2  # the kinds of Deed
FAILED = 1  # GPUPOLICY_ERROR_FAILED

# By gpupolicy_status: INVALID, OUT_OF_MEMORY, CONFLICT, LIBRARY.
_ERRORS: dict[int, type[Error]] = {
    2: InvalidArgumentError,
    3: OutOfMemoryError,
    5: InstallError,
    7: InstallError,
}
_SIZE_LIMIT = 1 << 64


class Options(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("policy", c_char_p),
        ("module", c_char_p),
        ("module_size", c_size_t),
        ("settings", POINTER(c_char_p)),
        ("limit", c_char_p),
        ("record", c_char_p),
        ("exclusive", c_int32),
        ("control", c_int32),
        ("flags", c_uint64),
        ("process_limit", c_char_p),
    )


class Deed(ctypes.Structure):
    _fields_ = (("kind", c_int32), ("device", c_int32), ("options", Options))


class Request(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("size", c_size_t),
        ("device", c_int32),
        ("flags", c_uint32),
        ("stream", c_void_p),
        ("client", c_char_p),
        ("tag", c_char_p),
        ("graph", c_uint64),
    )


class Totals(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("live", c_uint64),
        ("held", c_uint64),
        ("peak_live", c_uint64),
        ("peak_held", c_uint64),
        ("limit", c_uint64),
        ("allocations", c_uint64),
        ("frees", c_uint64),
        ("refusals", c_uint64),
        ("limit_share", ctypes.c_double),
    )


_SIGNATURES: dict[str, list[type]] = {
    "open": [POINTER(Options)],
    "swap": [c_char_p, POINTER(c_char_p)],
    "swap_module": [c_char_p, c_size_t, POINTER(c_char_p)],
    "set_limit": [c_int, c_char_p],
    "trim": [c_int],
    "pause_tag": [c_char_p, c_uint32],
    "resume_tag": [c_char_p],
    "alloc": [POINTER(Request), POINTER(c_void_p)],
    "free": [c_int, c_void_p, c_void_p],
    "record_stream": [c_int, c_void_p, c_void_p],
    "pin": [c_int, c_void_p],
    "unpin": [c_int, c_void_p, c_void_p],
    "keep_stream": [c_int, c_void_p],
    "begin_capture": [c_int],
    "end_capture": [c_int],
    "release_graph": [c_int, c_uint64],
    "adapter_free_after_work": [c_int, c_void_p, c_int],
    "adapter_wait_for_work": [c_int],
    "adapter_notice_capture": [c_int, c_void_p],
    "adapter_memory_info": [c_int, POINTER(c_size_t), POINTER(c_size_t)],
    "adapter_inherit": [POINTER(Deed), c_size_t],
    "get_totals": [c_int, POINTER(Totals)],
    "stats_json": [POINTER(c_char_p)],
}


@functools.cache
def library() -> ctypes.CDLL:
    """The C library. Its functions release the GIL."""
    try:
        loaded = ctypes.CDLL(str(_files.library()))
    except OSError as error:
        raise InstallError(f"cannot load gpupolicy's library: {error}") from None
    for name, arguments in _SIGNATURES.items():
        getattr(loaded, f"gpupolicy_{name}").argtypes = arguments
    loaded.gpupolicy_error.restype = c_char_p
    return loaded


def message() -> str:
    """Why this thread's latest call failed."""
    text: bytes = library().gpupolicy_error()
    return text.decode(errors="replace")


def check(status: int) -> None:
    """Raise the exception that a status stands for."""
    if status:
        raise _ERRORS.get(status, Error)(message())


def alloc(
    size: int, device: int, stream: int, client: bytes, tag: bytes | None, *, flags: int = 0, graph: int = 0
) -> int:
    """The address of a new block; 0 for size 0."""
    if not 0 <= size < _SIZE_LIMIT:  # ctypes would wrap it around
        raise InvalidArgumentError(f"cannot allocate {size} bytes")
    request = Request(ctypes.sizeof(Request), size, device, flags, stream, client, tag, graph)
    address = c_void_p()
    check(library().gpupolicy_alloc(request, address))
    return address.value or 0


def free(device: int, address: int, stream: int) -> None:
    check(library().gpupolicy_free(device, address, stream))


def totals(device: int) -> Totals:
    result = Totals(ctypes.sizeof(Totals))
    check(library().gpupolicy_get_totals(device, result))
    return result
