"""The manual's commands and examples that need a card or a real framework, run from its text."""

import json
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from manual_shell import Shell
from manual_text import ROOT, block, command, commands, inline
from tiny_policy import NO_OPINIONS

TRAINING = """
import torch
model = torch.nn.Linear(1024, 1024, device="cuda")
def backward():
    model(torch.ones(64, 1024, device="cuda")).sum().backward()
"""
WAIT = """
import sys
print("ready", flush=True)
sys.stdin.read()
"""


@pytest.fixture
def shell(child_env: dict[str, str]) -> Iterator[Shell]:
    with tempfile.TemporaryDirectory() as folder:
        path = os.pathsep.join([folder, str(ROOT / "build/bin"), child_env["PATH"]])
        sockets = {"GPUPOLICY_CONTROL_DIR": f"{folder}/run", "GPUPOLICY_SHARE_DIR": f"{folder}/share"}
        shell = Shell(Path(folder), child_env | {"PATH": path} | sockets)
        shell.add_program("python", f'exec {shlex.quote(sys.executable)} "$@"')
        shell.add_program("torchrun", 'exec python -m torch.distributed.run "$@"')
        yield shell


def save(shell: Shell, name: str, *parts: str) -> None:
    (shell.folder / name).write_text("\n".join(parts))


def policies(ps_json: str) -> list[str]:
    return [pool["devices"][0]["policy"] for pool in json.loads(ps_json)["pools"]]


def test_a_running_job_is_seen_and_changed(shell: Shell) -> None:
    save(shell, "train.py", TRAINING, "backward()", WAIT, "backward()", "assert model.bias.grad[0] == 128")
    with shell.job(command("README.md", "--policy lazyinit")):
        assert "lazyinit" in shell.run(command("README.md", "gpupolicy ps"))
        shell.run(command("README.md", "gpupolicy swap"))
        assert policies(shell.run("gpupolicy ps --json")) == ["spill"]
        for part in ("swap 4242 lazyinit", "limit 4242", "trim --all", "status PID", "doctor"):
            shell.run(command("docs/operating.md", part))
        assert policies(shell.run("gpupolicy ps --json")) == ["lazyinit"]


def test_a_program_is_run_and_recorded(shell: Shell) -> None:
    for name in ("train.py", "simulation"):
        shutil.copy(ROOT / "python/tests/manual/programs/train.py", shell.folder / name)
    launches = [text for text in commands("docs/run.md") if " -- " in text]
    assert "peak live 192.0 MiB" in "".join(map(shell.run, launches))
    shell.run(command("docs/operating.md", "run --record"))
    assert "peak live 192.0 MiB" in shell.run(command("docs/operating.md", "gpupolicy compare"))


def test_the_python_examples(shell: Shell) -> None:
    page = "docs/python.md"
    *steps, figure = block(page, "gpupolicy.tag(").splitlines()
    momentum = "4 * (1024 * 1024 + 1024)"
    optimizer = "optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)"
    tagging = [TRAINING, optimizer, "backward()", *steps, f"assert {figure} == {momentum}"]
    save(shell, "tags.py", block("README.md", "install("), block(page, 'install("lazyinit"'), *tagging)
    zeroed = "with cache.pinned(): assert view.shape == (4096, 4096) and not view.any()"
    save(shell, "buffer.py", "import gpupolicy, torch", block(page, "EvictableBuffer("), zeroed)
    with ThreadPoolExecutor() as side_by_side:
        list(side_by_side.map(shell.run, ["python tags.py", "python buffer.py"]))


def test_the_ways_to_get_a_trace(shell: Shell) -> None:
    page = "docs/traces.md"
    snapshot = [inline(page, "_record_memory_history(max_entries"), "backward()", inline(page, "_dump_snapshot")]
    stop = "torch.cuda.memory._record_memory_history(None)"
    profile = [inline(page, "profile_memory"), "    backward()", inline(page, "export_chrome_trace")]
    log = ["import rmm", inline(page, "rmm.reinitialize"), "rmm.DeviceBuffer(size=1 << 20)"]
    save(shell, "traces.py", TRAINING, *snapshot, stop, *profile, *log)
    shell.run("python traces.py")
    for trace in ("oom.pickle", "trace.json", inline(page, "rmm.dev")):
        shell.run(f"gpupolicy replay {trace} --json > replay.json")
        assert json.loads((shell.folder / "replay.json").read_text())["allocations"] > 0
    shutil.copy(shell.folder / "oom.pickle", shell.folder / "snapshot.pickle")
    assert "verified" in shell.run(command(page, "--device cuda"))


def test_torchrun(shell: Shell) -> None:
    page = "docs/operating.md"
    start = """
import sys
from pathlib import Path
import gpupolicy, torch, torch.distributed as dist
dist.init_process_group("gloo")
ones = torch.ones(1024, device="cuda")
"""
    check = """
assert all(stats["policy"] != "lazyinit" and stats["devices"][0]["live_bytes"] >= 4096 for stats in everyone)
if dist.get_rank() == 0:
    print("ready", flush=True)
sys.stdin.read()
assert ones.sum() == 1024
dist.destroy_process_group()
"""
    save(shell, "train.py", start, block(page, "dist.broadcast_object_list"), check)
    (shell.folder / "night.wasm").write_bytes(NO_OPINIONS)
    shell.environment |= {"GLOO_SOCKET_IFNAME": "lo"}
    launch, swap, ps = commands(page)[commands(page).index(command(page, "-- torchrun")) :][:3]
    with shell.job(launch):
        shell.run(swap)
        assert policies(shell.run(ps)) == ["spill"] * 8
