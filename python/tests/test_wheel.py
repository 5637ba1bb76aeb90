"""The wheel, built by pip from the checkout, serves a user who has no Go."""

import signal
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def test_the_wheel_holds_the_pool_and_the_command(fake_env: dict[str, str], tmp_path: Path) -> None:
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "wheel", "--no-build-isolation", "--no-index", "--wheel-dir", tmp_path, ROOT], check=True)
    (wheel,) = tmp_path.glob("gpupolicy-*-py3-none-linux_*.whl")
    assert {
        "gpupolicy/py.typed",
        "gpupolicy/include/adapter.h",
        "gpupolicy/include/gpupolicy.h",
        "gpupolicy/_adapters/torch_src/install.cpp",
    } <= set(zipfile.ZipFile(wheel).namelist())
    site = tmp_path / "site"
    subprocess.run([*pip, "install", "--no-index", "--target", site, wheel], check=True)

    def run(*command: object) -> subprocess.CompletedProcess:
        environment = fake_env | {"PYTHONPATH": str(site), "PATH": ""}
        launcher = [site / "bin/gpupolicy", "run", "--limit", "64MiB", "--"]
        return subprocess.run([*launcher, *command], cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True)

    script = """if True:
        import gpupolicy
        gpupolicy.install("spill")
        buffer = gpupolicy.EvictableBuffer(1000)
        (pool,) = gpupolicy.stats()["devices"]
        print(gpupolicy._files.library(), pool["policy"], pool["live_bytes"], pool["limit_bytes"] >> 20)
        raise SystemExit(7)
    """
    result = run(sys.executable, "-c", script)
    assert (result.returncode, result.stdout) == (7, f"{site}/gpupolicy/lib/libgpupolicy.so spill 1000 64\n")
    assert run("/bin/sh", "-c", "kill -PIPE $$").returncode in {-signal.SIGPIPE, 128 + signal.SIGPIPE}
