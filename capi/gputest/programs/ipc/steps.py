"""What the programs of test_ipc.py share: a log with the pool's figures, and a second process."""

import faulthandler
import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import gpupolicy

MIB = 2**20
FIGURES = ("live_bytes", "held_bytes", "host_bytes", "anchored_bytes")

faulthandler.enable()
faulthandler.dump_traceback_later(200, exit=True)
started = time.monotonic()


def pool(figure: str) -> int:
    return sum(device[figure] for device in gpupolicy.stats()["devices"])


def say(what: object) -> None:
    figures = " ".join(f"{name.removesuffix('_bytes')}={pool(name) / MIB:.1f}" for name in FIGURES)
    files = len(os.listdir("/proc/self/fd"))
    print(f"{os.getpid()} {time.monotonic() - started:6.2f}s [{figures} files={files}] {what}", file=sys.stderr)


def expect(what: str, got: object, wanted: object) -> None:
    say(f"{what}: {got}")
    assert got == wanted, f"{what}: {got}, and not {wanted}"


def eventually(what: str, holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 20
    while not holds() and time.monotonic() < deadline:
        time.sleep(0.01)
    expect(what, holds(), True)


def spawn(target: Callable[[Connection], None]) -> tuple[Connection, Any]:
    context = multiprocessing.get_context("spawn")
    near, far = context.Pipe()
    process = context.Process(target=target, args=(far,), daemon=True)
    process.start()
    far.close()
    return near, process


def join(process: Any) -> None:
    process.join()
    expect("the other's exit status", process.exitcode, 0)
