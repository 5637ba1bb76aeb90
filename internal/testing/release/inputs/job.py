"""A job that leaves something in every part of the stats, prints them, and lasts until its input ends.

Under `--many-tags`, it also has more tags than a status has room for.
"""

import contextlib
import ctypes
import sys

import gpupolicy

MiB = 1 << 20


def main() -> None:
    gpupolicy.install(limit="256MiB")
    with gpupolicy.tag("weights"):
        buffers = [gpupolicy.EvictableBuffer(64 * MiB), gpupolicy.EvictableBuffer(8 * MiB)]
    with buffers[0].pinned(), contextlib.suppress(gpupolicy.OutOfMemoryError):
        gpupolicy.EvictableBuffer(512 * MiB)
    with gpupolicy.pause():
        buffers.pop()
    gpupolicy.trim()
    for number in range(300 if "--many-tags" in sys.argv else 3):
        with gpupolicy.tag(f"step {number}"):
            gpupolicy.EvictableBuffer(MiB)

    stats = ctypes.c_char_p()
    ctypes.CDLL("libgpupolicy.so").gpupolicy_stats_json(ctypes.byref(stats))
    print("stats", stats.value.decode(), flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main()
