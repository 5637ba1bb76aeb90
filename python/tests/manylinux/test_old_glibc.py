"""The wheel that `make test-wheel` has built, on the glibc that its tag names."""

import platform
import subprocess
import sys
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

ROOT = Path(__file__).resolve().parents[3]
TOOLS = ROOT / ".tools/glibc-2.28"
TARGET = f"{platform.machine()}-conda-linux-gnu"
COMPILER = TOOLS / f"bin/{TARGET}-gcc"
GLIBC = TOOLS / TARGET / "sysroot/lib64"


@pytest.fixture(scope="module")
def package(tmp_path_factory: pytest.TempPathFactory) -> Path:
    (wheel,) = ROOT.glob(f"build/manylinux/dist/gpupolicy-*-py3-none-manylinux_2_28_{platform.machine()}.whl")
    site = tmp_path_factory.mktemp("site")
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-index", "--target", site, wheel], check=True)
    return site / "gpupolicy"


def test_it_needs_nothing_of_the_building_machine(package: Path) -> None:
    """NVML's link flags let any symbol go unresolved. Such a one has no version, so auditwheel passes it."""
    programs = [package / "bin/gpupolicy", *package.glob("lib/*.so")]
    assert len(programs) == 4
    for program in programs:
        with program.open("rb") as file:
            elf = ELFFile(file)
            tags = {tag["d_tag"] for tag in elf.get_section_by_name(".dynamic").iter_tags()}
            assert not tags & {"DT_RPATH", "DT_RUNPATH"}, program
            symbols, versions = (elf.get_section_by_name(name).iter_symbols() for name in (".dynsym", ".gnu.version"))
            unresolved = {
                symbol.name
                for symbol, version in zip(symbols, versions, strict=True)
                if (symbol["st_shndx"], symbol["st_info"]["bind"]) == ("SHN_UNDEF", "STB_GLOBAL")
                and not isinstance(version["ndx"], int)
            }
        assert {name for name in unresolved if not name.startswith("nvml")} == set(), program


def test_it_runs_there(package: Path, fake_env: dict[str, str], tmp_path: Path) -> None:
    fake = ["-C", ROOT / "internal/testing/fakecuda/csrc", f"CC={COMPILER}", f"OUT={tmp_path}"]
    subprocess.run(["make", "-s", *fake, "FLAGS=-w -fPIC -shared -pthread"], check=True)
    program = tmp_path / "interposed"
    libraries = [f"-L{package}/lib", f"-L{tmp_path}", "-lgpupolicy", "-lcuda", "-pthread"]
    source = ["-D_GNU_SOURCE", f"-I{package}/include", ROOT / "capi/testdata/interposed.c"]
    subprocess.run([COMPILER, "-o", program, *source, *libraries], check=True)

    (loader,) = GLIBC.glob("ld-linux-*")
    old = [loader, "--inhibit-cache", "--library-path", f"{GLIBC}:{package}/lib:{tmp_path}"]
    environment = fake_env | {"GPUPOLICY_LIB_DIR": f"{package}/lib"}
    launcher = [*old, package / "bin/gpupolicy", "run", "--limit", "256MiB", "--summary", "--"]
    command = [*launcher, *old, program, "every_linked_call_is_served"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert (done.returncode, "peak live 14.9 KiB" in done.stderr) == (0, True), done.stderr
