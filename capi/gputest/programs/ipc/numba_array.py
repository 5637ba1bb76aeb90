"""A child writes to its parent's Numba array."""

import multiprocessing
from typing import Any

import numpy as np
from numba import cuda


def fill(handle: Any) -> None:
    with handle as array:
        array.copy_to_device(np.full(array.shape, 7, array.dtype))
        cuda.synchronize()


if __name__ == "__main__":
    shared = cuda.to_device(np.zeros(5 << 20, np.float32))
    child = multiprocessing.get_context("spawn").Process(target=fill, args=[shared.get_ipc_handle()])
    child.start()
    child.join()
    assert (shared.copy_to_host() == 7).all()
