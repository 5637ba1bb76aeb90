"""An operator frees a card from another shell, while the job that took it goes on. It needs the card to itself."""

import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
COMMAND = str(ROOT / "build/bin/gpupolicy")
JOBS = str(ROOT / "bench/workloads/torch_jobs.py")
GiB = 1 << 30

# gpt2_fixed, which waits for a line of input after its third step.
FIRST_JOB = f"""
import itertools, runpy, sys
import gpupolicy
gpupolicy.install("fraction")
from torch.optim.optimizer import register_optimizer_step_post_hook
steps = itertools.count(1)
def wait_half_way(*_):
    if next(steps) == 3:
        print("half way", flush=True)
        input()
register_optimizer_step_post_hook(wait_half_way)
sys.argv = [{JOBS!r}, "gpt2_fixed"]
runpy.run_path(sys.argv[0], run_name="__main__")
"""

SECOND_JOB = """
import torch
assert torch.ones(torch.cuda.mem_get_info()[1] // 2, dtype=torch.uint8, device="cuda")[-1] == 1
"""


def in_use() -> int:
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return int(subprocess.check_output(query)) << 20


def test_a_swap_makes_room_for_a_second_job(child_env: dict[str, str], tmp_path: Path) -> None:
    recording = tmp_path / "job.scenario.gz"
    env = child_env | {
        "PYTHONPATH": str(ROOT / "python"),
        "GPUPOLICY_CONTROL_DIR": str(tmp_path / "sockets"),
        "GPUPOLICY_SHARE_DIR": str(tmp_path / "share"),
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # so that device 0 is nvidia-smi's
    }

    def start(*arguments: str, **variables: str) -> subprocess.Popen[str]:
        pipe = subprocess.PIPE
        return subprocess.Popen([sys.executable, *arguments], env=env | variables, stdin=pipe, stdout=pipe, text=True)

    def operate(*arguments: object) -> str:
        output = subprocess.check_output([COMMAND, *map(str, arguments)], env=env, text=True)
        if "--json" not in arguments:
            print("$ gpupolicy", *arguments, "\n" + output)
        return output

    def second_job() -> subprocess.CompletedProcess[str]:
        return subprocess.run([sys.executable, "-c", SECOND_JOB], env=env, capture_output=True, text=True)

    def pool() -> dict[str, int]:
        return json.loads(operate("status", first.pid, "--json"))["pools"][0]["devices"][0]

    with start(JOBS, "gpt2_fixed") as plain, start("-c", FIRST_JOB, GPUPOLICY_RECORD=str(recording)) as first:
        right_loss = json.loads(plain.communicate()[0])["result"]
        assert first.stdout.readline() == "half way\n"
        operate("ps")
        before = in_use()
        assert before >= 0.74 * pool()["total_bytes"]
        assert "out of memory" in second_job().stderr

        operate("swap", first.pid, "lazyinit")
        swapped = time.monotonic()
        live = pool()["live_bytes"]
        while (after := in_use()) > live + 1.5 * GiB:  # the context, and pages partly in use
            assert time.monotonic() < swapped + 30, f"{after} bytes stay in use, with {live} live"
            time.sleep(0.2)
        seconds = time.monotonic() - swapped
        print(f"nvidia-smi: {before / GiB:.2f} GiB, {seconds:.1f} s later {after / GiB:.2f}; live {live / GiB:.2f}")
        operate("ps")
        operate("status", first.pid)
        second = second_job()
        assert second.returncode == 0, second.stderr

        result = json.loads(first.communicate("go on\n")[0])
        print(f"loss {result['result']}, under PyTorch's allocator {right_loss}")
        assert result["result"] == pytest.approx(right_loss, abs=1e-3)

    replayed = json.loads(operate("replay", recording, "--json"))
    print(f"peak live {result['peak_requested']}, replayed {replayed['peak_live_bytes']}")
    assert replayed["peak_live_bytes"] == result["peak_requested"]
