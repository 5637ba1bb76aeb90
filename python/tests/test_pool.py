"""Steering the pool, tags and evictable buffers."""

import pickle
import threading
from pathlib import Path

import pytest

import fake_driver
import gpupolicy
from gpupolicy import EvictableBuffer
from support import MiB, client_live, pool, tag_live
from tiny_policy import NO_OPINIONS

pytestmark = pytest.mark.own_process


def filled(size: int, value: int) -> tuple[EvictableBuffer, int]:
    buffer = EvictableBuffer(size)
    with buffer.pinned():
        address = buffer.__cuda_array_interface__["data"][0]
        fake_driver.fill(address, value)
    return buffer, address


def test_stats_are_what_their_type_says() -> None:
    gpupolicy.install()
    buffer = EvictableBuffer(3 * MiB)
    assert set(pool()) == set(gpupolicy.DeviceStats.__annotations__)
    assert pickle.loads(pickle.dumps(pool()))["live_bytes"] == client_live("python") == buffer.nbytes


def test_swap_takes_a_name_a_path_or_bytes_and_survives_a_bad_one(tmp_path: Path) -> None:
    gpupolicy.install()
    buffer, address = filled(MiB, 7)
    gpupolicy.swap("fraction", size="64MiB", preallocate=True)
    assert (pool()["policy"], pool()["held_bytes"] // (16 * MiB)) in {("fraction", 3), ("fraction", 4)}
    with pytest.raises(gpupolicy.InvalidArgumentError, match="size"):
        gpupolicy.swap("fraction", sise="1GiB")
    assert pool()["ceiling_bytes"] == 64 * MiB
    module = tmp_path / "plain.wasm"
    module.write_bytes(NO_OPINIONS)
    for policy in (module, str(module), NO_OPINIONS):
        gpupolicy.swap("lazyinit")
        gpupolicy.swap(policy)
        assert pool()["policy"] != "lazyinit"
    assert (fake_driver.read(address), pool()["live_bytes"]) == (7, buffer.nbytes)


@pytest.mark.own_process(FAKE_CUDA_DEVICES="2", FAKE_CUDA_MEMORY="1GiB")
def test_limits_and_trim_reach_one_device_or_all() -> None:
    gpupolicy.install(limit=0.25)
    gpupolicy.set_limit("32MiB", device=1)
    with pytest.raises(MemoryError, match=r"gpu 1.*limit") as caught:
        EvictableBuffer(48 * MiB, device=1)
    assert str(pickle.loads(pickle.dumps(caught.value))) == pool(1)["last_refusal"]
    for device in (0, 1):
        EvictableBuffer(32 * MiB, device=device)
    assert [pool(device)["limit_bytes"] for device in (0, 1)] == [256 * MiB, 32 * MiB]
    gpupolicy.trim(1)
    assert [pool(device)["held_bytes"] for device in (0, 1)] == [32 * MiB, 0]
    gpupolicy.trim()
    gpupolicy.set_limit(None)
    assert [(pool(device)["held_bytes"], pool(device)["limit_bytes"]) for device in (0, 1)] == [(0, 0)] * 2
    for device in (-1, 1 << 32):
        with pytest.raises(gpupolicy.InvalidArgumentError):
            gpupolicy.trim(device)
    with pytest.raises(gpupolicy.Error, match="cuDeviceGet"):
        EvictableBuffer(1, device=2)


def test_pause_resumes_after_its_block_even_on_an_error() -> None:
    gpupolicy.install()
    buffer, address = filled(32 * MiB, 5)
    with pytest.raises(ZeroDivisionError), gpupolicy.pause():
        assert (pool()["paused"], pool()["held_bytes"], pool()["host_bytes"]) == (True, 0, buffer.nbytes)
        raise ZeroDivisionError
    assert (pool()["paused"], pool()["host_bytes"], fake_driver.read(address)) == (False, 0, 5)
    gpupolicy.pause()
    gpupolicy.set_limit("16MiB")
    with pytest.raises(gpupolicy.OutOfMemoryError):
        gpupolicy.resume()
    assert fake_driver.read(address) == 5


@pytest.mark.parametrize(("discard", "comes_back"), [(False, 6), (True, 0)])
def test_a_tag_pauses_alone(discard: bool, comes_back: int) -> None:
    gpupolicy.install()
    with gpupolicy.tag("weights"):
        weights, weights_at = filled(32 * MiB, 5)
    with gpupolicy.tag("kv"):
        cache, cache_at = filled(64 * MiB, 6)
    with gpupolicy.pause(tag="kv", discard=discard):
        assert (pool()["held_bytes"], pool()["host_held_bytes"]) == (weights.nbytes, 0 if discard else cache.nbytes)
        gpupolicy.pause(tag="weights")
    assert (pool()["held_bytes"], fake_driver.read(cache_at)) == (cache.nbytes, comes_back)
    gpupolicy.resume(tag="weights")
    assert (pool()["host_bytes"], fake_driver.read(weights_at)) == (0, 5)


def test_a_bad_pause_moves_nothing() -> None:
    gpupolicy.install()
    buffer, address = filled(MiB, 5)
    with pytest.raises(gpupolicy.InvalidArgumentError, match="discard needs a tag"):
        gpupolicy.pause(discard=True)
    with pytest.raises(TypeError, match="True or False"):
        gpupolicy.pause(tag="kv", discard="no")  # type: ignore[arg-type]
    for call in (gpupolicy.pause, gpupolicy.resume):
        with pytest.raises(gpupolicy.InvalidArgumentError, match="empty"):
            call(tag="")
    assert (pool()["live_bytes"], pool()["host_bytes"], fake_driver.read(address)) == (buffer.nbytes, 0, 5)


def test_the_innermost_tag_of_the_thread_holds() -> None:
    gpupolicy.install()
    buffers = []
    with gpupolicy.tag("outer"):
        with pytest.raises(KeyError), gpupolicy.tag("innér"):
            buffers.append(EvictableBuffer(1))
            raise KeyError
        buffers.append(EvictableBuffer(2))
        thread = threading.Thread(target=lambda: buffers.append(EvictableBuffer(4)))
        thread.start()
        thread.join()
    buffers.append(EvictableBuffer(8))
    assert [tag_live(name) for name in ("innér", "outer", "")] == [1, 2, 12]
    for name in ("", "a\0b", "é" * 65):
        with pytest.raises(gpupolicy.InvalidArgumentError), gpupolicy.tag(name):
            pass


def test_a_buffer_moves_only_while_it_is_not_pinned() -> None:
    gpupolicy.install("spill", limit="32MiB")
    buffer, address = filled(32 * MiB, 9)
    with buffer.pinned(fake_driver.new_stream()):
        EvictableBuffer(32 * MiB)
        assert pool()["evicted_bytes"] == 0
    other = EvictableBuffer(32 * MiB)
    assert pool()["evicted_bytes"] == buffer.nbytes
    with pytest.raises(gpupolicy.Error, match="pinned"):
        _ = buffer.__cuda_array_interface__
    with buffer.pinned(0):
        assert (buffer.__cuda_array_interface__["data"], fake_driver.read(address)) == ((address, False), 9)
    del buffer
    assert pool()["live_bytes"] == other.nbytes


def test_a_buffers_shape_and_type() -> None:
    gpupolicy.install()
    for dtype, spelled in [("float16", "<f2"), ("torch.int64", "<i8"), ("uint8", "|u1"), (bool, "|b1"), ("<c8", "<c8")]:
        with EvictableBuffer([3, 5], dtype).pinned() as buffer:
            interface = buffer.__cuda_array_interface__
            assert (interface["shape"], interface["typestr"]) == ((3, 5), spelled)
            assert pool()["live_bytes"] == buffer.nbytes == 15 * int(spelled[2:])
    with EvictableBuffer((0, 4)).pinned() as empty:
        assert empty.__cuda_array_interface__["data"] == (0, False)
    for shape, dtype in [(1, "bfloat16"), (1, "float8"), (1, ">f4"), ((-1, -1), "uint8"), (1 << 64, "uint8")]:
        with pytest.raises(gpupolicy.InvalidArgumentError):
            EvictableBuffer(shape, dtype)
    with pytest.raises(TypeError, match="not a CUDA stream"), buffer.pinned("main"):
        pass
    with pytest.raises(TypeError, match="pickled"):
        pickle.dumps(buffer)
