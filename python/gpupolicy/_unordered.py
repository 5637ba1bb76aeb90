"""Blocks for owners that name no stream, with the guarantees of cuMemAlloc and cuMemFree."""

import functools
from collections.abc import Callable
from ctypes import byref, c_void_p

from . import _capi, _driver, _forks, _tags

_NON_BLOCKING = 1  # CU_STREAM_NON_BLOCKING

# Each gives a framework's current stream on a device, which may be under a capture that the pool has not heard of.
current_streams: list[Callable[[int], int]] = []


def alloc(size: int, device: int, client: bytes, flags: int = 0) -> int:
    """A block that any stream may use at once."""
    if size == 0:
        return 0
    stream = _own_stream(device)
    address = _capi.alloc(size, device, stream, client, _tags.current(), flags=flags)
    try:
        # The stream has no work of its own, so this waits only for the memory's last owner.
        _driver.call("cuStreamSynchronize", c_void_p(stream))
    except BaseException:
        _capi.free(device, address, stream)
        raise
    return address


def free(device: int, *addresses: int) -> None:
    """Free blocks once all the work queued on the device is done. A graph capture puts that off."""
    blocks = [address for address in addresses if address]
    if not blocks or _forks.poolless:
        return
    _report_streams(device)
    for count, address in enumerate(blocks, 1):
        status = _capi.library().gpupolicy_adapter_free_after_work(device, address, count < len(blocks))
        if status != _capi.FAILED:  # a device that has failed is for the program's next call to find
            _capi.check(status)


def wait_for_device(device: int) -> bool:
    """Wait for all queued work, and say whether that could be done."""
    _report_streams(device)
    return not _capi.library().gpupolicy_adapter_wait_for_work(device)


def _report_streams(device: int) -> None:
    for current_stream in current_streams:
        if stream := current_stream(device):
            _capi.check(_capi.library().gpupolicy_adapter_notice_capture(device, stream))


@functools.cache
def _own_stream(device: int) -> int:
    stream = c_void_p()
    with _driver.context(device):
        _driver.call("cuStreamCreate", byref(stream), _NON_BLOCKING)
    _capi.check(_capi.library().gpupolicy_keep_stream(device, stream))
    return stream.value or 0
