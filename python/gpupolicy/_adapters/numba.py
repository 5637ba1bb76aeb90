"""Numba's memory manager plugin. Numba names no stream, so a free waits as cuMemFree does."""

import contextlib
import ctypes
import functools
import os
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from .. import _capi, _control, _driver, _unordered
from .._errors import Error, OutOfMemoryError

_CUDA_ERROR_OUT_OF_MEMORY = 2


def prepare(cuda: Any) -> Callable[[], None]:
    driver = cuda.cudadrv.driver
    if not hasattr(driver, "HostOnlyCUDAMemoryManager"):
        return lambda: None  # Numba's simulator, which uses no GPU
    manager = _manager_class(driver)

    def activate() -> None:
        cuda.set_memory_manager(manager)
        for device in driver.driver.devices.values():
            context = device.primary_context
            if context is not None and not isinstance(context.memory_manager, manager):
                replacement = manager(context=context)
                replacement.replaced = context.memory_manager  # it owns the arrays made so far
                context.memory_manager = replacement
                replacement.initialize()

    return activate


@functools.cache
def _manager_class(driver: Any) -> Any:
    class MemoryManager(driver.HostOnlyCUDAMemoryManager):  # type: ignore[misc]
        """Device memory comes from the pool. Pinned and managed memory stay Numba's."""

        interface_version = 1

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            self._deferred: list[int] | None = None

        def initialize(self) -> None:
            self._device = int(self.context.device.id)
            self.context.device.reset = functools.partial(_reset_gently, self.context.device)

        def memalloc(self, size: int) -> Any:
            address = self._alloc(int(size))
            return driver.MemoryPointer(
                weakref.proxy(self.context),
                _device_pointer(driver, address),
                size,
                finalizer=functools.partial(self._free, address),
            )

        def get_memory_info(self) -> Any:
            free, total = ctypes.c_size_t(), ctypes.c_size_t()
            _driver.call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
            _capi.check(_capi.library().gpupolicy_adapter_memory_info(self._device, free, total))
            return driver.MemoryInfo(free=free.value, total=total.value)

        def get_ipc_handle(self, memory: object) -> Any:
            if not os.environ.get("GPUPOLICY_RUN"):
                raise Error(
                    "an array in gpupolicy's pool cannot be shared with another process without `gpupolicy run`"
                )
            return driver.GetIpcHandleMixin.get_ipc_handle(self, memory)

        @contextlib.contextmanager
        def defer_cleanup(self) -> Iterator[None]:
            outermost = self._deferred is None
            if outermost:
                self._deferred = []
            try:
                with super().defer_cleanup():
                    yield
            finally:
                if outermost:
                    deferred, self._deferred = self._deferred, None
                    _unordered.free(self._device, *deferred or ())

        def _alloc(self, size: int) -> int:
            try:
                return _unordered.alloc(size, self._device, b"numba")
            except OutOfMemoryError as error:
                raise driver.CudaAPIError(_out_of_memory_code(driver), str(error)) from None

        def _free(self, address: int) -> None:
            if (deferred := self._deferred) is not None:
                deferred.append(address)
            else:
                _unordered.free(self._device, address)

    return MemoryManager


def _reset_gently(device: Any) -> None:
    """Stands in for the reset that `cuda.close()` asks for, which would destroy the context under the pool."""
    if device.primary_context is not None:
        device.primary_context.reset()
    _control.trim(int(device.id))


def _binding(driver: Any) -> Any:
    """NVIDIA's Python bindings, unless this Numba is one that calls the driver through ctypes."""
    return driver.binding if getattr(driver, "USE_NV_BINDING", True) else None


def _device_pointer(driver: Any, address: int) -> Any:
    binding = _binding(driver)
    return binding.CUdeviceptr(address) if binding else ctypes.c_uint64(address)


def _out_of_memory_code(driver: Any) -> Any:
    binding = _binding(driver)
    return binding.CUresult(_CUDA_ERROR_OUT_OF_MEMORY) if binding else _CUDA_ERROR_OUT_OF_MEMORY
