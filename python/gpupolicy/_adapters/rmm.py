"""RMM's memory resource, for each device. Blocks are ordered on the streams that RMM names."""

import functools
import glob
import os
import warnings
from collections.abc import Callable
from typing import Any

from .. import _capi, _graphs
from .._errors import InstallError

# C++ code may point at a resource without keeping it alive, so none that was in use is dropped.
_replaced: list[Any] = []


def prepare(rmm: Any) -> Callable[[], None]:
    stream = getattr(getattr(getattr(rmm, "pylibrmm", None), "stream", None), "Stream", None)
    if not hasattr(stream, "__cuda_stream__"):
        raise InstallError(f"RMM {rmm.__version__} does not tell a memory resource its streams: upgrade RMM.")

    def activate() -> None:
        for device in range(_most_devices()):
            current, ours = rmm.mr.get_per_device_resource(device), _resource(rmm, device)
            if current is not ours:
                _replaced.append(current)
                rmm.mr.set_per_device_resource(device, ours)
        rmm.unregister_reinitialize_hook(_warn_of_replacement)
        rmm.register_reinitialize_hook(_warn_of_replacement)

    return activate


@functools.cache
def _resource(rmm: Any, device: int) -> Any:
    def allocate(size: int, stream: Any) -> int:
        # RMM turns a MemoryError, which the pool's is, into its own.
        return _graphs.alloc(size, device, stream.__cuda_stream__()[1], b"rmm")

    def deallocate(address: int, _size: int, stream: Any) -> None:
        _capi.free(device, address, stream.__cuda_stream__()[1])

    return rmm.mr.CallbackMemoryResource(allocate, deallocate)


def _most_devices() -> int:
    """A bound on the number of devices. Asking CUDA would initialise it, which a later fork cannot survive."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None:
        return visible.count(",") + 1
    return max(len(glob.glob("/dev/nvidia[0-9]*")), 1)


def _warn_of_replacement() -> None:
    if os.environ.get("GPUPOLICY_RUN"):
        return  # the interposer serves the new resource
    warnings.warn(
        "rmm.reinitialize() takes RMM out of gpupolicy's pool, and so out of its limit and stats. "
        "Call gpupolicy.install() again with the same arguments to put it back.",
        RuntimeWarning,
        stacklevel=3,
    )
