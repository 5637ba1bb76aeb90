"""CuPy on four threads, each with a stream, data that stays, and copies both ways. All is in integers."""

from concurrent.futures import ThreadPoolExecutor

import cupy
import numpy as np
from rounds import repeat

THREADS, WORDS = 4, 1 << 20
streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(THREADS)]
kept = [cupy.arange(WORDS, dtype=cupy.uint32) * cupy.uint32(2 * n + 3) for n in range(THREADS)]
cupy.cuda.Device().synchronize()


def work(n: int) -> int:
    with streams[n]:
        x = kept[n]
        for turn in range(10):
            x = x * cupy.uint32(1664525) + cupy.asarray(np.full(WORDS, turn, np.uint32))
            x = cupy.roll(x, turn + 1) ^ kept[n]
            if turn % 4 == n:
                x = cupy.asarray(x.get())
        return int(x.get().sum(dtype=np.uint64))


with ThreadPoolExecutor(THREADS) as threads:
    repeat(lambda: list(threads.map(work, range(THREADS))))
