"""The Dask helpers on a real LocalCluster of two worker processes, on the fake driver."""

import ctypes
import gzip
import json
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

import gpupolicy
from support import MiB

ROOT = Path(__file__).resolve().parents[2]
COMMAND = ROOT / "build/bin/gpupolicy"
KEPT = []


@contextmanager
def cluster_of(workers: int) -> Iterator[object]:
    from distributed import Client, LocalCluster

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=workers, processes=True, **options) as cluster, Client(cluster) as client:
        yield client


def allocate() -> None:
    KEPT.append(gpupolicy.EvictableBuffer(32 * MiB))


def break_swaps() -> None:
    def refuse(*_: object) -> None:
        raise gpupolicy.Error("this worker is out of sorts")

    gpupolicy._control.swap = refuse


def own_module(folder: Path, shipped: str) -> Path:
    path = folder / "mine.wasm"
    path.write_bytes(gzip.decompress((ROOT / f"policies/modules/{shipped}.wasm.gz").read_bytes()))
    return path


@pytest.mark.own_process
def test_a_cluster_is_installed_swapped_and_gathered(tmp_path: Path) -> None:
    from gpupolicy import dask

    def gathered(*keys: str) -> list[tuple[object, ...]]:
        return [tuple(stats["devices"][0][key] for key in keys) for stats in dask.stats(client).values()]

    with cluster_of(2) as client:
        with pytest.raises(dask.WorkersError, match=r"2 of 2 workers failed:\n.*not installed"):
            dask.swap(client, "fraction")
        with pytest.raises(dask.WorkersError, match="not installed"):
            dask.stats(client)

        outcomes = dask.install(client, "lazyinit", idle="1h", limit="1GiB")
        assert list(outcomes.values()) == [dask.Outcome("lazyinit")] * 2
        client.submit(allocate, workers=[min(outcomes)], pure=False).result()
        client.submit(allocate, workers=[max(outcomes)], pure=False).result()
        assert gathered("policy", "live_bytes", "limit_bytes") == [("lazyinit", 32 * MiB, 1024 * MiB)] * 2

        # Neither a bad swap nor an installation that every worker refuses reaches later workers.
        with pytest.raises(gpupolicy.InvalidArgumentError, match="refused"):
            dask.swap(client, b"not a module")
        with pytest.raises(dask.WorkersError, match="2 of 2"):
            dask.install(client, "lazyinit", limit="2GiB")

        module = own_module(tmp_path, "fraction")
        assert list(dask.swap(client, module, size="128MiB").values()) == [dask.Outcome("fraction")] * 2
        assert gathered("policy", "live_bytes", "held_bytes") == [("fraction", 32 * MiB, 128 * MiB)] * 2

        sick, well = sorted(outcomes)
        client.run(break_swaps, workers=[sick])
        with pytest.raises(dask.WorkersError, match="1 of 2") as raised:
            dask.swap(client, module, size="256MiB")
        assert pickle.loads(pickle.dumps(raised.value)).outcomes == {
            sick: dask.Outcome("fraction", "this worker is out of sorts"),
            well: dask.Outcome("fraction"),
        }
        assert gathered("ceiling_bytes") == [(128 * MiB,), (256 * MiB,)]

        module.unlink()  # its bytes have travelled
        client.restart_workers([sick])
        (reborn,) = set(client.nthreads()) - {well}
        client.submit(allocate, workers=[reborn], pure=False).result()
        assert gathered("policy", "held_bytes", "limit_bytes") == [("fraction", 256 * MiB, 1024 * MiB)] * 2


@pytest.mark.own_process
def test_a_policy_is_checked_before_it_travels(tmp_path: Path) -> None:
    from gpupolicy import dask

    for policy, settings, cause in [
        ("lazy", {}, 'did you mean "lazyinit"'),
        ("lazyinit", {"idel": "1s"}, '"idle"'),
        (tmp_path / "absent.wasm", {}, "No such file"),
        (b"\0asm", {}, "refused"),
    ]:
        with pytest.raises(gpupolicy.InvalidArgumentError, match=cause):
            dask.Plugin(policy, settings)
    assert not gpupolicy.installed()


def allocate_from_the_driver() -> int:
    """As a framework does, which knows nothing of gpupolicy."""
    driver, context, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
    assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxSetCurrent(context) == 0
    assert driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(32 * MiB)) == 0
    return os.getpid()


def print_workers_and_members() -> None:
    with cluster_of(2) as client:
        workers = sorted(client.run(allocate_from_the_driver).values())
        status = json.loads(subprocess.check_output([COMMAND, "status", "arbiter", "--json"], timeout=60))
    print(json.dumps({"workers": workers, "cards": status["cards"]}))


def test_workers_started_under_run_share_are_members(fake_env: dict[str, str]) -> None:
    program = [sys.executable, "-c", "import test_dask; test_dask.print_workers_and_members()"]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # tmp_path is too long for a socket
        environment = fake_env | {"GPUPOLICY_SHARE_DIR": folder}
        command = [COMMAND, "run", "--share", "--priority", "3", "--", *program]
        seen = json.loads(subprocess.check_output(command, env=environment, cwd=Path(__file__).parent, timeout=120))
    (card,) = seen["cards"]
    members = card["members"]
    assert sorted(member["pid"] for member in members) == seen["workers"]
    assert [member["priority"] for member in members] == [3, 3]
    assert len({member["job"] for member in members}) == 2, "a worker must be able to give way on its own"
