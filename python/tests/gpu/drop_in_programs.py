"""PyTorch programs that make no call to gpupolicy, and must work in both its modes. The argument names one."""

import ctypes
import multiprocessing
import subprocess
import sys
import tempfile
from collections.abc import Callable

import torch

MiB = 1 << 20
LIMIT = 3072 * MiB  # the test sets it
PROGRAMS: dict[str, Callable[[], None]] = {}


def program(function: Callable[[], None]) -> Callable[[], None]:
    PROGRAMS[function.__name__] = function
    return function


def block(size: int, value: int = 0) -> torch.Tensor:
    return torch.full((size,), value, dtype=torch.uint8, device="cuda")


def held_after_a_trim() -> int:
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    return torch.cuda.memory_reserved()


@program
def compiles_to_cuda_graphs() -> None:
    compiled = torch.compile(lambda x: x.cos() * 3, mode="reduce-overhead")
    for _ in range(4):
        x = torch.rand(MiB, device="cuda")
        torch.testing.assert_close(compiled(x), x.cos() * 3)
    assert any(torch._inductor.cudagraph_trees.get_container(0).tree_manager.roots.values())


def _train_in_child() -> None:
    assert block(MiB, 1).sum().item() == MiB
    assert torch.cuda.get_allocator_backend() == "gpupolicy"
    assert torch.cuda.mem_get_info()[1] == LIMIT


@program
def forks_before_it_uses_the_card() -> None:
    with multiprocessing.get_context("fork").Pool(2) as workers:
        for result in [workers.apply_async(_train_in_child) for _ in range(4)]:
            result.get(60)
    _train_in_child()


@program
def shrinks_its_batch_until_it_fits() -> None:
    from accelerate.utils import find_executable_batch_size

    found = find_executable_batch_size(lambda batch_size: block(batch_size * 100 * MiB).nbytes, 50)()
    assert 0.85 * LIMIT < found <= LIMIT


@program
def plans_by_what_is_free_and_cached() -> None:
    def budget() -> int:
        free, total = torch.cuda.mem_get_info()
        assert (free, total) == torch.accelerator.get_memory_info() and total == LIMIT
        return free + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()

    data = block(2048 * MiB)
    assert 0 <= LIMIT - data.nbytes - budget() < 32 * MiB
    del data
    assert 0 <= LIMIT - budget() < 32 * MiB
    block(budget())


@program
def reads_its_statistics_and_history() -> None:
    torch.cuda.memory._record_memory_history(stacks="python")
    kept = block(30 * MiB + 1)
    block(50 * MiB)
    (segment,) = torch.cuda.memory_snapshot()
    assert segment["address"] == kept.data_ptr()
    first = torch.cuda.memory._snapshot()["device_traces"][0][0]
    assert first["action"] == "alloc" and "block" in [frame["name"] for frame in first["frames"]]
    held, stats = held_after_a_trim(), torch.cuda.memory_stats()
    assert stats["reserved_bytes.all.allocated"] - stats["reserved_bytes.all.freed"] == held == 32 * MiB
    assert stats["num_device_alloc"] - stats["num_device_free"] == stats["segment.all.current"] > 0
    assert stats["inactive_split_bytes.all.current"] == held - kept.nbytes


@program
def keeps_small_results_of_large_temporaries() -> None:
    pairs = [(block(24 * MiB), block(1800 << 10, value)) for value in range(100)]
    results = [result for _, result in pairs]
    del pairs
    assert held_after_a_trim() <= 1.05 * sum(result.nbytes for result in results)
    assert all((result == value).all() for value, result in enumerate(results))


@program
def replaces_the_weights_in_a_mem_pool() -> None:
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        layers = [[block(99 * MiB + 1, value), block(20 * MiB)] for value in range(20)]
        for layer in layers:
            layer[0] = torch.nn.functional.pad(layer[0], (0, MiB - 1))
    assert held_after_a_trim() <= 1.1 * torch.cuda.memory_allocated()
    assert all(layer[0][0] == value for value, layer in enumerate(layers))


_ALLOCATOR = """
int cuMemAlloc_v2(void **, unsigned long), cuMemFree_v2(void *);
long segments;
void *own_alloc(unsigned long size) {
  void *address = 0;
  segments += !cuMemAlloc_v2(&address, size);
  return address;
}
void own_free(void *address) { segments -= !cuMemFree_v2(address); }
"""


def own_allocator() -> tuple[torch.cuda.memory.CUDAPluggableAllocator, ctypes.c_long]:
    ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
    with tempfile.NamedTemporaryFile(suffix=".so") as library:
        subprocess.run(
            ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library.name], input=_ALLOCATOR.encode(), check=True
        )
        segments = ctypes.c_long.in_dll(ctypes.CDLL(library.name), "segments")
        allocator = torch.cuda.memory.CUDAPluggableAllocator(library.name, "own_alloc", "own_free")
    return allocator, segments


@program
def gives_a_mem_pool_its_own_allocator() -> None:
    allocator, segments = own_allocator()
    pool = torch.cuda.MemPool(allocator.allocator())
    with torch.cuda.use_mem_pool(pool):
        weights = block(2048 * MiB, 7)
    assert [segment["address"] for segment in pool.snapshot()] == [weights.data_ptr()] and segments.value == 1
    assert torch.cuda.memory_allocated() == weights.nbytes == held_after_a_trim()
    try:
        block(1100 * MiB)
    except torch.OutOfMemoryError:
        assert weights[-1] == 7
    else:
        raise AssertionError("the pool's memory does not count against the limit")
    del weights, pool
    assert held_after_a_trim() == segments.value == 0
    block(LIMIT)


@program
def uses_symmetric_memory() -> None:
    from torch.distributed import _symmetric_memory

    symmetric = _symmetric_memory.empty(MiB, dtype=torch.uint8, device="cuda:0").fill_(5)
    held_after_a_trim()
    assert torch.equal(symmetric, block(MiB, 5))


@program
def registers_a_pool_with_nccl() -> None:
    device = torch.device("cuda", 0)
    torch.distributed.init_process_group(
        "nccl", store=torch.distributed.HashStore(), rank=0, world_size=1, device_id=device
    )
    backend = torch.distributed.distributed_c10d._get_default_group()._get_backend(device)
    allocator, _ = own_allocator()  # NCCL offers its own only where cards can multicast
    pool = torch.cuda.MemPool(allocator.allocator())
    with torch.cuda.use_mem_pool(pool):
        data = block(8 * MiB, 2)
    backend.register_mem_pool(pool)
    torch.distributed.all_reduce(data)
    assert (data == 2).all()
    backend.deregister_mem_pool(pool)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    PROGRAMS[sys.argv[1]]()
