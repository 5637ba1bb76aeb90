"""PyTorch and signals, under `run` and with `install()`."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import pytest
from test_run import COMMAND, PROGRAMS, ROOT, plain, report

PYTHONPATH = str(ROOT / "python")


def test_a_job_under_a_late_sampler_gives_its_plain_result(tmp_path: Path) -> None:
    plain(["cc", "-O1", "-shared", "-fPIC", "-o", tmp_path / "sampler.so", PROGRAMS / "sampler.c"])
    job = [sys.executable, PROGRAMS / "sampled.py", tmp_path / "sampler.so"]
    expected = report(plain(job))["result"]
    for command in ([COMMAND, "run", "--", *job], [*job, "install"]):
        got = report(plain(command, PYTHONPATH=PYTHONPATH))
        assert got["result"] == pytest.approx(expected, rel=1e-5)
        assert got["samples"] > 100


def interrupt(prefix: list[Any], how: str) -> tuple[float, float]:
    """The seconds from Ctrl-C until the job has its KeyboardInterrupt, and until its process has ended."""
    command = [*prefix, sys.executable, PROGRAMS / "waits_for_memory.py", how]
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": PYTHONPATH}, stdout=subprocess.PIPE) as job:
        try:
            assert job.stdout.readline() == b"ready\n"
            time.sleep(1)
            began = time.monotonic()
            job.send_signal(signal.SIGINT)
            assert job.stdout.readline() == b"interrupted in try 1\n"
            noticed = time.monotonic() - began
            assert job.wait(60) == 0
        finally:
            job.kill()
    ended = time.monotonic() - began
    print(f"\n{how}: KeyboardInterrupt after {noticed:.3f} s, and the process ended after {ended:.3f} s")
    return noticed, ended


def test_alone_ctrl_c_ends_a_wait_for_memory() -> None:
    _, pytorchs_own_exit = interrupt([], "sleep")
    for prefix, how in (([COMMAND, "run", "--limit=1GiB", "--set=wait=5m", "--"], "run"), ([], "install")):
        noticed, ended = interrupt(prefix, how)
        assert noticed < 1
        assert ended < 1 + pytorchs_own_exit
