"""Prints what a network library learns from the driver before it registers two tensors of many pages."""

import ctypes
import json

import torch

CONTEXT, MEMORY_TYPE, SYNC_MEMOPS, BUFFER_ID, DEVICE_ORDINAL, RANGE_START, RANGE_SIZE = 1, 2, 6, 7, 9, 11, 12
cuda = ctypes.CDLL("libcuda.so.1")


def ask(address: int, *attributes: int) -> list[int]:
    """Asks in both forms of the call, which must agree."""
    pointer, count = ctypes.c_uint64(address), len(attributes)
    alone, together = ([ctypes.c_uint64() for _ in attributes] for _ in range(2))
    for value, attribute in zip(alone, attributes, strict=True):
        assert cuda.cuPointerGetAttribute(ctypes.byref(value), attribute, pointer) == 0, attribute
    places = (ctypes.c_void_p * count)(*map(ctypes.addressof, together))
    assert cuda.cuPointerGetAttributes(count, (ctypes.c_int * count)(*attributes), places, pointer) == 0
    assert [value.value for value in alone] == [value.value for value in together]
    return [value.value for value in alone]


def describe(tensor: torch.Tensor) -> dict[str, object]:
    ends = tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes - 1
    head, tail = (ask(end, BUFFER_ID, CONTEXT, MEMORY_TYPE, DEVICE_ORDINAL, RANGE_START, RANGE_SIZE) for end in ends)
    buffer, context, memory_type, ordinal, start, size = head
    current = ctypes.c_uint64()
    assert cuda.cuCtxGetCurrent(ctypes.byref(current)) == 0
    before = ask(ends[0], SYNC_MEMOPS)
    status = cuda.cuPointerSetAttribute(ctypes.byref(ctypes.c_uint(1)), SYNC_MEMOPS, ctypes.c_uint64(ends[0]))
    return {
        "buffer": buffer,
        "ends agree": head == tail,
        "in the current context": context == current.value,
        "type and device": [memory_type, ordinal],
        "in range": start <= ends[0] and ends[1] < start + size,
        "sync": [*before, status, *ask(ends[1], SYNC_MEMOPS)],
        "sum": int(tensor.sum()),
    }


tensors = [torch.ones(24 << 20, dtype=torch.int32, device="cuda") for _ in range(2)]
print(json.dumps([describe(tensor) for tensor in tensors]))
