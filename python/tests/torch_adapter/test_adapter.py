"""The C++ adapter under PyTorch's own core libraries, on two fake cards. Run by `make test-torch-adapter`."""

import re
import subprocess
from pathlib import Path

import pytest

from gpupolicy import _files
from gpupolicy._adapters import torch_build

HERE = Path(__file__).resolve().parent
SITE = HERE.parents[2] / ".tools/torch"
SOURCES = sorted(HERE.glob("*.cpp"))
SCENARIOS = [name for source in SOURCES for name in re.findall(r"SCENARIO\((\w+)\),", source.read_text())]


@pytest.fixture(scope="module")
def program(tmp_path_factory: pytest.TempPathFactory, fake_env: dict[str, str]) -> Path:
    version = re.search(r"__version__ = '(.+)'", (SITE / "torch/version.py").read_text())[1]
    flags = torch_build.compiler_flags(torch_build.Target(SITE / "torch", version, new_abi=True))
    sources = [torch_build.SOURCES / "install.cpp", *SOURCES]
    libraries = [
        _files.library(),
        Path(fake_env["LD_LIBRARY_PATH"], "libcuda.so.1"),
        *SITE.glob("torch/lib/libc10*.so"),
        *SITE.glob("nvidia/*/lib/libcudart.so.*"),
    ]
    search = [f"-Wl,-rpath,{library.parent}" for library in libraries]
    output = tmp_path_factory.mktemp("adapter") / "scenarios"
    checks = ["-O1", "-Wall", "-Wextra", "-Werror", "-D_GLIBCXX_ASSERTIONS"]
    linking = ["-rdynamic", "-pthread", "-Wl,--no-as-needed", *libraries, *search]
    subprocess.run(["g++", *flags, *checks, *sources, "-o", output, *linking], check=True)
    return output


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenario(program: Path, fake_env: dict[str, str], scenario: str) -> None:
    launcher = [_files.command(), "run", "--"] if scenario.endswith("_under_run") else []
    # With no option given, `run` would pick the backend that it falls back on.
    environment = fake_env | {"FAKE_CUDA_DEVICES": "2", "PYTORCH_CUDA_ALLOC_CONF": "pinned_num_register_threads:1"}
    result = subprocess.run(
        [*launcher, program, scenario], env=environment, capture_output=True, text=True, timeout=120
    )
    assert result.returncode == 0, result.stderr
    assert "Warning" not in result.stderr  # which is how the adapter tells of a failed free
