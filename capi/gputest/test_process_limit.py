"""A PyTorch job that fills its process limit, watched through NVML. Nothing else may be using the card."""

import ctypes
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
MIB = 2**20
LIMIT = 4096 * MIB


class Process(ctypes.Structure):
    _fields_ = (("pid", ctypes.c_uint), ("bytes", ctypes.c_uint64), ("instances", ctypes.c_uint * 2))


class Card:
    def __init__(self) -> None:
        self.nvml, self.handle = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p()
        assert self.nvml.nvmlInit_v2() == self.nvml.nvmlDeviceGetHandleByIndex_v2(0, ctypes.byref(self.handle)) == 0

    def used(self) -> int:
        total_free_used = (ctypes.c_uint64 * 3)()
        assert self.nvml.nvmlDeviceGetMemoryInfo(self.handle, total_free_used) == 0
        return total_free_used[2]

    def processes(self) -> dict[int, int]:
        count, found = ctypes.c_uint(64), (Process * 64)()
        status = self.nvml.nvmlDeviceGetComputeRunningProcesses_v3(self.handle, ctypes.byref(count), found)
        return {p.pid: p.bytes for p in found[: count.value] if p.bytes < 2**63} if status == 0 else {}


@pytest.mark.parametrize("how", ["run", "install", "run-without-nvml"])
def test_alone_nvml_stays_within_the_process_limit(how: str, tmp_path: Path) -> None:
    command = [sys.executable, str(Path(__file__).parent / "programs/fills_its_limit.py")]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "python")}
    if how == "install":
        command.append(str(LIMIT))
    else:
        command = [str(ROOT / "build/bin/gpupolicy"), "run", "--process-limit", str(LIMIT), "--", *command]
    if how == "run-without-nvml":
        (tmp_path / "libnvidia-ml.so.1").touch()  # it comes first, and cannot be loaded
        environment["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, [str(tmp_path), os.getenv("LD_LIBRARY_PATH")]))

    card = Card()
    used_before, others = card.used(), card.processes()
    own = on_card = samples = 0
    with (tmp_path / "out").open("w+") as out, subprocess.Popen(command, env=environment, stdout=out) as job:
        while job.poll() is None:
            own = max([own, *(size for pid, size in card.processes().items() if pid not in others)])
            on_card, samples = max(on_card, card.used() - used_before), samples + 1
            time.sleep(0.002)
        assert job.returncode == 0
        out.seek(0)
        pool = json.loads(out.read().splitlines()[-1])

    print(
        f"\n{how}: limit {LIMIT // MIB} MiB; in {samples} samples NVML's peak was {own // MIB} for the process "
        f"and {on_card // MIB} for the card. The pool counted {pool['process_bytes'] // MIB} at the end "
        f"(estimated: {pool['process_estimated']}), of which {pool['held_bytes'] // MIB} held. "
        f"The context and libraries, at each filling: {pool['rests_mib']}"
    )
    assert LIMIT - 384 * MIB <= (own or on_card) <= LIMIT
    assert pool["failed_allocations"] >= 3
    assert pool["process_estimated"] or how != "run-without-nvml"
