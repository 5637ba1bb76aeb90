"""Real programs on the fake driver, with the pool open and without. `make test-hosts` runs them."""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@dataclass
class Hosts:
    folder: Path

    def start(self, command: list[str], *, pool: bool, program: str, **variables: str) -> subprocess.Popen[str]:
        """Each process whose name begins with `program` uses the card. Its output is a pipe."""
        if not shutil.which(command[0]):
            pytest.skip(f"{command[0]} is not installed")
        environment = os.environ | variables
        environment |= {
            "HOST_PROGRAM": program,
            "LD_PRELOAD": str(self.folder / "opener.so"),
            "LD_LIBRARY_PATH": str(ROOT / "build/fake"),
            "XDG_CACHE_HOME": str(ROOT / "build/cache"),
            "GPUPOLICY_CONTROL_DIR": str(self.folder / "sockets"),
        }
        prefix = [str(ROOT / "build/bin/gpupolicy"), "run", "--"] if pool else []
        return subprocess.Popen(
            prefix + command, cwd=self.folder, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def has_pool(self, process: subprocess.Popen[str]) -> bool:
        command = [ROOT / "build/bin/gpupolicy", "trim", str(process.pid)]
        environment = os.environ | {"GPUPOLICY_CONTROL_DIR": str(self.folder / "sockets")}
        return subprocess.run(command, env=environment, capture_output=True).returncode == 0


@pytest.fixture(scope="session")
def hosts() -> Iterator[Hosts]:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job's children would ignore it
    with tempfile.TemporaryDirectory() as folder:  # pytest's own are too long for a socket
        source = Path(__file__).with_name("opener.c")
        build = ["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-pthread", "-o", f"{folder}/opener.so", source]
        subprocess.run([*build, f"-L{ROOT}/build/fake", "-lcuda"], check=True)
        yield Hosts(Path(folder))
