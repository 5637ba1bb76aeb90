"""The limit on the whole process, from `gpupolicy run` to the fake driver's own count."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import Any

import pytest

from support import GiB, MiB

COMMAND = Path(__file__).resolve().parents[2] / "build/bin/gpupolicy"
CONTEXT = 512 * MiB
CARD = {"FAKE_CUDA_CONTEXT": "512MiB", "FAKE_CUDA_OUTSIDE": "3GiB"}

PRELUDE = """
import ctypes, json, os, subprocess, sys
import gpupolicy
from gpupolicy import _capi, _driver
from support import pool

cuda = ctypes.CDLL("libcuda.so.1")
cuda.fakecuda_get.restype = ctypes.c_uint64

def make_context():
    context = ctypes.c_void_p()
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert cuda.cuCtxSetCurrent(context) == 0

def fill():
    try:
        for _ in range(1000):
            _capi.alloc(16 << 20, 0, 0, b"", None)
    except gpupolicy.OutOfMemoryError:
        pass

def report(**more):
    whole = cuda.fakecuda_get(b"device_bytes", 0) + cuda.fakecuda_get(b"loaded", 0)
    print(json.dumps(pool() | {"whole": whole} | more))
"""


def job(environment: dict[str, str], body: str, run: str | None = None, **variables: str) -> Any:
    launcher = [] if run is None else [str(COMMAND), "run", *run.split(), "--"]
    path = os.pathsep.join([environment["PYTHONPATH"], str(Path(__file__).parent)])
    done = subprocess.run(
        [*launcher, sys.executable, "-c", PRELUDE + textwrap.dedent(body)],
        env=environment | CARD | {"PYTHONPATH": path} | variables,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1]) | {"stderr": done.stderr}


@pytest.mark.parametrize(
    ("setup", "estimated"),
    [
        ("", False),
        ("os.environ.update(FAKE_NVML_ALIAS='77', FAKE_NVML_PID=str(os.getpid()))", False),  # another has its number
        ("os.environ.update(FAKE_NVML_ALIAS='1', FAKE_NVML_PID='1')", True),  # a sandbox's processes look alike
        ("os.environ.update(FAKE_NVML_ALIAS='0')", True),
    ],
)
def test_the_context_and_later_growth_count(fake_env: dict[str, str], setup: str, estimated: bool) -> None:
    body = f"""
        {setup}
        cuda.fakecuda_set(b"outside", ctypes.c_uint64(4 << 30))
        make_context()
        cuda.fakecuda_set(b"outside", ctypes.c_uint64(5 << 30))
        _capi.alloc(1, 0, 0, b"", None)
        cuda.fakecuda_set(b"loaded", ctypes.c_uint64(400 << 20))
        fill()
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
        report(free=free.value, total=total.value)
    """
    got = job(fake_env, body, run="--process-limit 25%")
    assert 4 * GiB - 80 * MiB < got["whole"] == got["process_bytes"] <= 4 * GiB - 64 * MiB
    assert got["process_estimated"] == estimated == ("an estimate" in got["last_refusal"])
    assert got["total"] == 4 * GiB and got["free"] < 16 * MiB


@pytest.mark.parametrize(
    ("variables", "context"), [({"FAKE_NVML_ALIAS": "0"}, CONTEXT), ({"FAKE_NVML_BROKEN": "1"}, GiB)]
)
def test_install_estimates_a_context_that_it_did_not_see_made(
    fake_env: dict[str, str], variables: dict[str, str], context: int
) -> None:
    got = job(fake_env, "gpupolicy.install(process_limit='4GiB'); make_context(); fill(); report()", **variables)
    assert got["process_estimated"] and got["process_bytes"] - got["held_bytes"] == context
    assert got["held_bytes"] == 4 * GiB - context - 256 * MiB


def test_the_program_can_lower_it_but_not_lift_it(fake_env: dict[str, str]) -> None:
    lift = """
        os.environ["GPUPOLICY_PROCESS_LIMIT"] = "none"
        gpupolicy.install(process_limit="8GiB")
        gpupolicy.set_limit(None)
        fill()
        report()
    """
    for got in job(fake_env, lift, run="--process-limit 2GiB"), job(fake_env, lift, GPUPOLICY_PROCESS_LIMIT="2GiB"):
        assert got["process_limit_bytes"] == 2 * GiB >= got["whole"]
        assert "stays at 2GiB" in got["stderr"]
    lower = "make_context(); gpupolicy.install(process_limit='1GiB'); fill(); report()"
    assert job(fake_env, lower, run="--process-limit 2GiB")["process_limit_bytes"] == GiB


def test_a_later_install_lowers_it_again(fake_env: dict[str, str]) -> None:
    got = job(fake_env, "for size in '3GiB', '2GiB', '4GiB': gpupolicy.install(process_limit=size)\nfill(); report()")
    assert got["process_limit_bytes"] == 2 * GiB >= got["whole"]
    assert got["stderr"].count("stays at 2GiB") == 1


def test_lowering_what_an_operator_raised_does_not_bring_the_first_limit_back(fake_env: dict[str, str]) -> None:
    body = f"""
        fill()
        subprocess.run([{str(COMMAND)!r}, "limit", str(os.getpid()), "8GiB", "--process"], check=True)
        gpupolicy.install(process_limit="6GiB")
        report()
    """
    got = job(fake_env, body, run="--process-limit 2GiB")
    assert got["process_limit_bytes"] == 6 * GiB and "stays at" not in got["stderr"]


def test_a_limit_below_the_context_leaves_the_pool_nothing(fake_env: dict[str, str]) -> None:
    body = f"fill(); report(status=subprocess.check_output([{str(COMMAND)!r}, 'status', str(os.getpid())], text=True))"
    got = job(fake_env, body, run="--process-limit 256MiB")
    assert got["held_bytes"] == 0 and "leaves the pool 0 B" in got["status"] and " 1 B" not in got["status"]


def test_an_operator_changes_it_and_the_recording_replays_that(fake_env: dict[str, str], tmp_path: Path) -> None:
    recording = tmp_path / "job.scenario"
    body = f"""
        fill()
        subprocess.run([{str(COMMAND)!r}, "limit", str(os.getpid()), "3GiB", "--process"], check=True)
        fill()
        report(status=subprocess.check_output([{str(COMMAND)!r}, "status", str(os.getpid())], text=True))
    """
    got = job(fake_env, body, run=f"--process-limit 2GiB --record {recording}", FAKE_NVML_ALIAS="0")
    assert got["whole"] == 3 * GiB - 256 * MiB
    assert "an estimated 2.75 GiB in use" in got["status"]
    assert f"limit {3 * GiB} process" in recording.read_text()
    replay = subprocess.run([COMMAND, "replay", recording, "--json"], env=fake_env, capture_output=True)
    replayed = json.loads(replay.stdout)
    assert replayed["peak_held_bytes"] == got["peak_held_bytes"]
    assert replayed["failed_allocations"] == got["failed_allocations"] == 2
