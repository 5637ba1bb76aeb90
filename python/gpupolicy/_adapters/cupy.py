"""CuPy's allocator. A block is ordered on the stream that was current when it was made."""

import contextlib
import functools
import gc
import sys
import threading
from collections.abc import Callable
from typing import Any

from .. import _capi, _driver, _graphs, _unordered
from .._errors import OutOfMemoryError

# Each thread sees a __dict__ of its own, which names it for good: an ident is used again.
_threads = threading.local()


def prepare(cupy: Any) -> Callable[[], None]:
    def activate() -> None:
        cupy.cuda.set_allocator(_allocator(cupy.cuda))
        if _driver.current_device() is not None:  # else this call would initialise CUDA
            cupy.get_default_memory_pool().free_all_blocks()

    return activate


@functools.cache
def _allocator(cuda: Any) -> "_Allocator":
    allocator = _Allocator(cuda)
    _unordered.current_streams.append(lambda device: cuda.get_current_stream(device).ptr)
    for streams in (cuda.Stream, cuda.ExternalStream):
        with contextlib.suppress(TypeError):  # a compiled class cannot be changed
            streams.begin_capture = _reporting(streams.begin_capture, cuda)
    return allocator


def _reporting(begin_capture: Callable[..., None], cuda: Any) -> Callable[..., None]:
    """A stream's `begin_capture`, which now tells the pool. The pool sees the end by itself."""

    @functools.wraps(begin_capture)
    def begin(stream: Any, *arguments: object, **keywords: object) -> None:
        library, device = _capi.library(), cuda.runtime.getDevice()
        _capi.check(library.gpupolicy_begin_capture(device))  # so that no wait is under way as it begins
        try:
            begin_capture(stream, *arguments, **keywords)
            _capi.check(library.gpupolicy_adapter_notice_capture(device, stream.ptr))
        finally:
            _capi.check(library.gpupolicy_end_capture(device))

    return begin


class _Allocator:
    def __init__(self, cuda: Any) -> None:
        self._cuda = cuda

    def __call__(self, size: int) -> Any:
        cuda = self._cuda
        device = cuda.runtime.getDevice()
        stream = cuda.get_current_stream(device)
        address = self._alloc(size, device, stream.ptr) if size else 0
        owner = _Owner(cuda, device, address, stream) if address else None
        return cuda.MemoryPointer(cuda.UnownedMemory(address, size, owner, device), 0)

    def __repr__(self) -> str:
        return "<gpupolicy's allocator for CuPy>"

    def _alloc(self, size: int, device: int, stream: int) -> int:
        while True:
            try:
                return _graphs.alloc(size, device, stream, b"cupy")
            except OutOfMemoryError as error:
                report = str(error)
            # As CuPy's own pool does: arrays may be waiting in reference cycles.
            live = _capi.totals(device).live
            if not gc.collect() or _capi.totals(device).live >= live:
                raise self._out_of_memory(size, device, report)

    def _out_of_memory(self, size: int, device: int, report: str) -> Exception:
        totals = _capi.totals(device)
        error: Exception = self._cuda.memory.OutOfMemoryError(size, totals.live, totals.limit)
        error.args = (f"{error}\n{report}",)
        return error


class _Owner:
    """Frees a block when CuPy drops it, and keeps its stream alive until then."""

    __slots__ = ("_address", "_cuda", "_device", "_stream", "_thread")

    def __init__(self, cuda: Any, device: int, address: int, stream: Any) -> None:
        self._cuda, self._device, self._address, self._stream = cuda, device, address, stream
        self._thread = _threads.__dict__

    def __del__(self, finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if finalizing():
            return
        own, current = self._stream.ptr, self._cuda.get_current_stream(self._device).ptr
        if own == _driver.PER_THREAD_STREAM:
            reachable = self._thread is _threads.__dict__
        else:
            # Somebody else may have destroyed an external stream that is no longer current.
            reachable = own in (0, current) or not isinstance(self._stream, self._cuda.ExternalStream)
        if not reachable:
            _unordered.free(self._device, self._address)
            return
        if current != own:  # CuPy has no record_stream, and this is the likeliest other user
            _capi.check(_capi.library().gpupolicy_record_stream(self._device, self._address, current))
        _capi.free(self._device, self._address, own)
