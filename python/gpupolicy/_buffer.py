"""Arrays that the pool may move to the host while they are not in use."""

import contextlib
import math
import operator
import re
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

from . import _arguments, _capi, _driver, _unordered
from ._errors import Error, InvalidArgumentError

_NAMED_TYPE = re.compile(r"(?:torch\.)?(?:(?P<kind>[iufc])(?:nt|int|loat|omplex)(?P<bits>8|16|32|64|128)|bool)")
_TYPE_STRING = re.compile(r"[<|=]?(b1|[iu][1248]|f[248]|c8|c16)")


class EvictableBuffer:
    """An uninitialised C-ordered array on a device, which may move to the host unless pinned.

    Its address never changes, so a view made in one `pinned` block serves in the next.
    It is freed when it and its views are gone.

        cache = gpupolicy.EvictableBuffer((1024, 4096), "float16")
        with cache.pinned(stream):
            torch.as_tensor(cache, device="cuda").zero_()
    """

    def __init__(self, shape: int | Sequence[int], dtype: object = "uint8", *, device: int | None = None) -> None:
        """`dtype` is a name, or a NumPy or PyTorch type. `device` defaults to the thread's current one."""
        self._shape = tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
        if any(length < 0 for length in self._shape):
            raise InvalidArgumentError(f"shape {self._shape} has a negative length")
        self._typestr = _type_string(dtype)
        self._device = (_driver.current_device() or 0) if device is None else _arguments.device(device)
        self._pins: list[None] = []  # a count that threads can share
        self._address = _unordered.alloc(self.nbytes, self._device, b"python", _capi.EVICTABLE)
        weakref.finalize(self, _unordered.free, self._device, self._address).atexit = False

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each dimension."""
        return self._shape

    @property
    def nbytes(self) -> int:
        """The size of the data."""
        return math.prod(self._shape) * int(self._typestr[2:])

    @property
    def device(self) -> int:
        """The CUDA ordinal."""
        return self._device

    @contextlib.contextmanager
    def pinned(self, stream: object = None) -> Iterator["EvictableBuffer"]:
        """Hold the data still while the block submits work on it.

        `stream` is where that work is queued: a PyTorch, CuPy, Numba or RMM stream, or a
        handle. With none, the end of the block waits for all the work on the device.
        """
        handle = None if stream is None else _stream_handle(stream)
        if self._address:
            _capi.check(_capi.library().gpupolicy_pin(self._device, self._address))
        self._pins.append(None)
        try:
            yield self
        finally:
            self._pins.pop()
            if self._address:
                self._unpin(handle)

    def _unpin(self, stream: int | None) -> None:
        if stream is None and not _unordered.wait_for_device(self._device):
            raise Error("the buffer stays pinned: the device is capturing a graph, or has failed")
        _capi.check(_capi.library().gpupolicy_unpin(self._device, self._address, stream))

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if not self._pins:
            raise Error("an EvictableBuffer may move at any time: use it inside `with buffer.pinned(stream):`")
        return {"version": 3, "shape": self._shape, "typestr": self._typestr, "data": (self._address, False)}

    def __reduce__(self) -> str:
        raise TypeError("an EvictableBuffer cannot be copied or pickled: copy a view of it")

    def __repr__(self) -> str:
        return f"EvictableBuffer({self._shape}, {self._typestr!r}, device={self._device})"


def _type_string(dtype: object) -> str:
    """A type as the array interface spells it, found without importing NumPy."""
    name = dtype.__name__.rstrip("_") if isinstance(dtype, type) else str(getattr(dtype, "str", dtype))
    if named := _NAMED_TYPE.fullmatch(name):
        name = f"{named['kind']}{int(named['bits']) // 8}" if named["kind"] else "b1"
    if not (spelled := _TYPE_STRING.fullmatch(name)):
        raise InvalidArgumentError(
            f"the CUDA array interface has no type {dtype!r}: use a name such as 'float32', or view 'uint8' as it"
        )
    code = spelled[1]
    return ("|" if code[1:] == "1" else "<") + code


def _stream_handle(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1] or 0)
    for name in ("cuda_stream", "ptr", "handle"):  # older PyTorch, CuPy and Numba
        if hasattr(stream, name):
            handle = getattr(stream, name)
            return int(getattr(handle, "value", handle) or 0)
    if isinstance(stream, int) and not isinstance(stream, bool) and stream >= 0:
        return stream
    raise TypeError(f"{stream!r} is not a CUDA stream")
