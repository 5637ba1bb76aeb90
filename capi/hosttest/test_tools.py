"""Debuggers on a live process, and runtimes with signal handlers of their own. A thread allocates all the while."""

import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

from conftest import Hosts

pytestmark = pytest.mark.parametrize("pool", [False, True], ids=["plain", "pool"])

Process = subprocess.Popen[str]
PROGRAMS = Path(__file__).with_name("programs")


@pytest.fixture
def python(hosts: Hosts, pool: bool) -> Iterator[Process]:
    """It must outlive whatever the test does to it."""
    script = "def await_input(): print('ready', flush=True); print(input())\nawait_input()"
    with hosts.start([sys.executable, "-c", script], pool=pool, program="python", HOST_KEEPS_WORKING="1") as process:
        assert process.stdout.readline() == "ready\n"
        yield process
        assert hosts.has_pool(process) == pool
        assert process.communicate("done\n", timeout=60)[0] == "done\n"
    assert process.returncode == 0


def output_of(*command: object) -> str:
    if not shutil.which(str(command[0])):
        pytest.skip(f"{command[0]} is not installed")
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_py_spy(python: Process, tmp_path: Path) -> None:
    assert "await_input" in output_of("py-spy", "dump", "--native", "--pid", python.pid)
    output_of("py-spy", "record", "--idle", "--duration=1", "--format=raw", "-o", tmp_path / "out", "--pid", python.pid)
    assert "await_input" in (tmp_path / "out").read_text()


def test_gdb(python: Process) -> None:
    steps = ["thread apply all bt", "break cuMemFreeAsync", "ignore 1 200", "continue", "bt"]
    said = output_of("gdb", "-nx", "-batch", "-p", python.pid, *(f"--eval-command={step}" for step in steps))
    assert "Py_BytesMain" in said
    assert "hit Breakpoint 1" in said
    assert "received signal" not in said


def test_strace(python: Process) -> None:
    if not shutil.which("strace"):
        pytest.skip("strace is not installed")
    with subprocess.Popen(["strace", "-f", "-p", str(python.pid)], stderr=subprocess.PIPE, text=True) as strace:
        lines = [strace.stderr.readline() for _ in range(2000)]
        strace.terminate()
        strace.communicate()
    assert "nanosleep" in "".join(lines)
    assert "--- SIG" not in "".join(lines)


@pytest.mark.parametrize("command", [["java", "Host.java"], ["node", "host.js"]], ids=["java", "node"])
def test_a_runtime(hosts: Hosts, pool: bool, command: list[str]) -> None:
    name, source = command
    with hosts.start([name, str(PROGRAMS / source)], pool=pool, program=name, HOST_KEEPS_WORKING="1") as process:
        assert process.stdout.readline() == "ready\n"
        assert hosts.has_pool(process) == pool
        process.send_signal(signal.SIGTERM)
        assert process.communicate(timeout=60)[0] == "goodbye\n"
    assert process.returncode == 128 + signal.SIGTERM
