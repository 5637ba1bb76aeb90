"""Each of drop_in_programs.py, after `install` and under `run`."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).with_name("drop_in_programs.py")
LIMIT = "3072MiB"
INSTALLING = f"""if True:
    import sys, gpupolicy
    gpupolicy.install(limit="{LIMIT}")
    sys.path.insert(0, {str(PROGRAMS.parent)!r})
    __import__("{PROGRAMS.stem}").PROGRAMS[sys.argv[1]]()
"""
MODES = {
    "install": [sys.executable, "-c", INSTALLING],
    "run": [sys.executable, "-m", "gpupolicy", "run", "--limit", LIMIT, "--", sys.executable, PROGRAMS],
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", re.findall(r"@program\ndef (\w+)", PROGRAMS.read_text()))
def test_program(name: str, mode: str, child_env: dict[str, str]) -> None:
    environment = child_env | {"NCCL_SOCKET_IFNAME": "lo"}
    result = subprocess.run([*MODES[mode], name], env=environment, capture_output=True, text=True, timeout=180)
    assert result.returncode == 0, result.stderr
