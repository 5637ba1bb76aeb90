"""A pool is opened once for a process, so a test marked `own_process` is run again by a pytest of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
_IN_CHILD = "GPUPOLICY_TEST_CHILD"
_ENVIRONMENT = pytest.StashKey[dict[str, str]]()


@pytest.fixture(scope="session")
def fake_env(tmp_path_factory: pytest.TempPathFactory) -> dict[str, str]:
    """The environment for a child process on the fake driver. Copy it to change it."""
    driver = ROOT / "build/fake/libcuda.so.1"
    assert driver.exists(), "run the tests with `make test-python`, which builds the fake driver"
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("GPUPOLICY_", "CUDA_"))}
    return environment | {
        "LD_LIBRARY_PATH": str(driver.parent),
        "PYTHONPATH": str(ROOT / "python"),
        "XDG_CACHE_HOME": str(ROOT / "build/cache"),
        "GPUPOLICY_CONTROL_DIR": str(tmp_path_factory.mktemp("run") / "sockets"),
        "GPUPOLICY_SHARE_DIR": str(tmp_path_factory.mktemp("share")),
    }


@pytest.fixture
def child_env(fake_env: dict[str, str]) -> dict[str, str]:
    """What an `own_process` test starts with."""
    return fake_env


@pytest.fixture
def stand_ins(monkeypatch: pytest.MonkeyPatch) -> None:
    """Makes importing a framework give its stand-in."""
    monkeypatch.syspath_prepend(Path(__file__).with_name("stand_ins"))


@pytest.fixture(autouse=True)
def _child_env_if_needed(request: pytest.FixtureRequest) -> None:
    if _delegates(request.node):
        request.node.stash[_ENVIRONMENT] = request.getfixturevalue("child_env")


def _delegates(item: pytest.Item) -> bool:
    return item.get_closest_marker("own_process") is not None and os.environ.get(_IN_CHILD) != item.nodeid


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    """The marker's keywords are more environment variables."""
    if not _delegates(pyfuncitem):
        return None
    environment = pyfuncitem.stash[_ENVIRONMENT] | {_IN_CHILD: pyfuncitem.nodeid, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    environment |= pyfuncitem.get_closest_marker("own_process").kwargs
    command = [sys.executable, "-m", "pytest", "-qs", "--tb=short", "-p", "no:cacheprovider", pyfuncitem.nodeid]
    child = subprocess.run(
        command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=600
    )
    print(child.stdout)
    if child.returncode != 0:
        pytest.fail(f"its process ended with status {child.returncode}", pytrace=False)
    if "1 passed" not in child.stdout:
        pytest.skip(child.stdout)
    return True
