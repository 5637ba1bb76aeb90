"""What PyTorch's users rely on keeps working."""

import os
import pickle
import random
import threading
from pathlib import Path
from types import ModuleType

import pytest

import gpupolicy
from support import GiB, MiB, client_live, pool, tag_live

pytestmark = pytest.mark.own_process


def installed_torch(*arguments: str, **options: object) -> ModuleType:
    gpupolicy.install(*arguments, **options)
    import torch

    assert torch.cuda.get_allocator_backend() == "gpupolicy"
    return torch


def block(size: int) -> object:
    import torch

    return torch.empty(size, dtype=torch.uint8, device="cuda")


def test_out_of_memory_carries_the_report_and_the_process_recovers() -> None:
    torch = installed_torch(limit="256MiB")
    kept = block(200 * MiB).fill_(7)
    with pytest.raises(torch.OutOfMemoryError, match=r"(?s)^CUDA out of memory\..*limit.*lazyinit"):
        block(100 * MiB)
    with pytest.raises(torch.OutOfMemoryError):
        block(1 << 60)
    assert torch.cuda.memory_stats()["num_ooms"] == 2
    assert kept[-1].item() == 7
    del kept
    assert block(100 * MiB).fill_(1)[-1].item() == 1


def test_statistics_peaks_resets_and_empty_cache() -> None:
    torch = installed_torch()
    small, large = block(1000), block(100 * MiB)
    assert torch.cuda.memory_allocated() == torch.accelerator.memory_allocated() == 1024 + 100 * MiB
    assert client_live("torch") == 1000 + 100 * MiB
    held = pool()["held_bytes"]
    assert torch.cuda.memory_reserved() == held
    del large
    assert (torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()) == (1024, 1024 + 100 * MiB)
    torch.cuda.empty_cache()
    assert (torch.cuda.memory_reserved(), torch.cuda.max_memory_reserved()) == (2 * MiB, held)
    torch.cuda.reset_peak_memory_stats()
    assert (torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()) == (1024, 2 * MiB)
    stats = torch.cuda.memory_stats()
    assert (stats["allocation.all.allocated"], stats["requested_bytes.small_pool.current"]) == (2, small.numel())
    assert "1024 B" in torch.cuda.memory_summary()
    torch.cuda.reset_accumulated_memory_stats()
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == 0
    assert block(0).data_ptr() == 0


def test_memory_fraction_caps_the_pool_and_never_lifts_the_limit() -> None:
    torch = installed_torch(limit="1GiB")
    torch.cuda.set_per_process_memory_fraction(1.0)
    with pytest.raises(torch.OutOfMemoryError):
        block(GiB + 1)
    fraction = 256 * MiB / torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction(fraction)
    assert torch.cuda.get_per_process_memory_fraction() == fraction
    gpupolicy.set_limit("1GiB")  # the operator's does not lift it
    with pytest.raises(torch.OutOfMemoryError, match="memory fraction"):
        block(300 * MiB)
    assert pool()["limits"] == {"operator": GiB, "framework": pytest.approx(256 * MiB, abs=2 * MiB)}
    torch.cuda.set_per_process_memory_fraction(1.0)
    block(300 * MiB)
    assert pool()["limit_bytes"] == GiB


def test_snapshots_and_the_profiler_see_the_allocations(tmp_path: Path) -> None:
    torch = installed_torch()
    torch.cuda.memory._record_memory_history(stacks="python")
    kept = block(3 * MiB)
    block(5 * MiB)
    torch.cuda.memory._dump_snapshot(tmp_path / "snapshot.pickle")
    torch.cuda.memory._record_memory_history(None)
    snapshot = pickle.loads((tmp_path / "snapshot.pickle").read_bytes())
    assert [segment["address"] for segment in snapshot["segments"]] == [kept.data_ptr()]
    allocations = [event for event in snapshot["device_traces"][0] if event["action"] == "alloc"]
    assert [(event["size"], event["frames"][0]["name"]) for event in allocations] == [
        (3 * MiB, "block"),
        (5 * MiB, "block"),
    ]
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        kept = block(7 * MiB)
    assert max(event.device_memory_usage for event in profile.events()) == 7 * MiB


def test_a_tag_covers_its_thread_and_backward_but_no_other_thread() -> None:
    torch = installed_torch()
    weights = torch.ones(MiB, device="cuda", requires_grad=True)
    threads, others = [], []
    weights.register_hook(lambda _: threads.append(threading.get_ident()))
    loss = (weights * weights).sum()
    with gpupolicy.tag("backward"):
        loss.backward()
        thread = threading.Thread(target=lambda: others.append(block(9 * MiB)))
        thread.start()
        thread.join()
    assert threads != [threading.get_ident()]
    assert tag_live("backward") == weights.grad.nbytes
    weights.grad = None
    (weights * weights).sum().backward()
    assert tag_live("backward") == 0


def test_side_streams_with_record_stream_never_see_each_others_data() -> None:
    torch = installed_torch(idle="20ms", slack="0")
    streams = [torch.cuda.default_stream(), *(torch.cuda.Stream() for _ in range(3))]
    wrong = {stream: torch.zeros((), dtype=torch.int64, device="cuda") for stream in streams}
    torch.cuda.synchronize()
    chance, live = random.Random(1), []
    for step in range(3000):
        producer = chance.choice(streams)
        with torch.cuda.stream(producer):
            data = torch.full((int(2 ** chance.uniform(6, 24)),), step, dtype=torch.int32, device="cuda")
        live.append((step, data, producer.record_event()))
        if len(live) > 12:
            value, data, written = live.pop(chance.randrange(len(live)))
            consumer = chance.choice(streams)
            consumer.wait_event(written)
            with torch.cuda.stream(consumer):
                torch.cuda._sleep(chance.randrange(2_000_000))  # so that it reads long after the free
                wrong[consumer] += (data != value).any()
            data.record_stream(consumer)
        if step % 200 == 0:
            torch.cuda.empty_cache()
    torch.cuda.synchronize()
    assert [count.item() for count in wrong.values()] == [0] * len(streams)
    assert pool()["page_moves"] > 0


def test_a_tensor_may_outlive_its_external_stream() -> None:
    torch = installed_torch()
    import ctypes

    torch.ones(1, device="cuda")
    driver, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    assert driver.cuStreamCreate(ctypes.byref(handle), 1) == 0
    with torch.cuda.stream(torch.cuda.ExternalStream(handle.value)):
        data = block(64 * MiB).fill_(1)
        torch.cuda._sleep(200_000_000)
        data.fill_(2)
    assert driver.cuStreamDestroy_v2(handle) == 0
    del data
    reused = block(64 * MiB).fill_(3)
    torch.cuda.synchronize()
    assert (reused == 3).all()


def test_cudnn_benchmark_within_a_limit() -> None:
    torch = installed_torch(limit="1GiB")
    images, convolution = torch.randn(16, 32, 56, 56), torch.nn.Conv2d(32, 32, 3)
    expected = convolution(images)
    torch.backends.cudnn.benchmark = True
    result = convolution.cuda()(images.cuda())
    result.sum().backward()
    torch.testing.assert_close(result.cpu(), expected, atol=1e-2, rtol=1e-2)


def test_a_graph_keeps_its_memory_until_it_is_destroyed() -> None:
    torch = installed_torch(idle="20ms")
    source, side = torch.ones(16 * MiB, device="cuda"), torch.cuda.Stream()

    def work() -> object:
        doubled = source * 2
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(1_000_000)
            tripled = doubled + source
        doubled.record_stream(side)
        del doubled
        fivefold = source * 5
        torch.cuda.current_stream().wait_stream(side)
        return tripled + fivefold

    work()
    before = torch.cuda.memory_allocated()
    first, second = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(first):
        eightfold = work()
    with torch.cuda.graph(second, pool=first.pool()):
        result = eightfold + work()
    for value in range(2, 6):
        torch.cuda.empty_cache()
        bystanders = [torch.full_like(source, -1) for _ in range(4)]
        source.fill_(value)
        first.replay()
        second.replay()
        assert (result == 16 * value).all()
        assert all((bystander == -1).all() for bystander in bystanders)
    del first, second, eightfold, result, bystanders
    torch.cuda.empty_cache()
    assert torch.cuda.memory_allocated() == before
    assert torch.cuda.memory_reserved() <= before + 18 * MiB


def test_a_graph_may_be_destroyed_while_its_replay_is_queued() -> None:
    torch = installed_torch(limit="64MiB")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        torch.cuda._sleep(400_000_000)
        block(48 * MiB).fill_(1)
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.replay()
    del graph
    reused = block(48 * MiB).fill_(2)  # the limit leaves it no other pages
    torch.cuda.synchronize()
    assert (reused.cpu() == 2).all()


def test_a_captured_training_step_matches_the_eager_one() -> None:
    torch = installed_torch()
    import copy

    eager = torch.nn.Sequential(torch.nn.Linear(512, 2048), torch.nn.ReLU(), torch.nn.Linear(2048, 1)).cuda()
    batch = torch.randn(256, 512, device="cuda")
    graphed = torch.cuda.make_graphed_callables(copy.deepcopy(eager), (batch.clone(),))
    for model in (eager, graphed):
        optimizer = torch.optim.SGD(model.parameters(), 1e-3)
        for _ in range(5):
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
            torch.cuda.empty_cache()
    torch.testing.assert_close(graphed[0].weight, eager[0].weight)


def test_running_out_of_memory_inside_a_capture_leaves_the_pool_usable() -> None:
    torch = installed_torch(limit="256MiB")
    block(200 * MiB).zero_()
    graph = torch.cuda.CUDAGraph()
    with pytest.raises(torch.OutOfMemoryError), torch.cuda.graph(graph):
        block(100 * MiB).zero_()
        block(GiB)
    del graph
    assert block(200 * MiB).fill_(1)[-1].item() == 1


def test_after_a_capture_fails_the_cache_can_still_be_given_back() -> None:
    torch = installed_torch()
    one, graph = torch.ones(1, device="cuda"), torch.cuda.CUDAGraph()
    with pytest.raises(RuntimeError, match="capture"), torch.cuda.graph(graph):
        (one + one).item()
    with torch.cuda.stream(torch.cuda.default_stream()):
        assert block(GiB).fill_(1)[-1].item() == 1
    gpupolicy.trim()
    assert torch.cuda.memory_reserved() <= 4 * MiB


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_compile_trains_as_eager_does(mode: str) -> None:
    torch = installed_torch()
    torch._inductor.config.triton.slow_path_cudagraph_asserts = True

    @torch.compile(mode=mode)
    def stem(x: object) -> object:
        return x.sin() * 2, x.cos()

    branches = [torch.compile(lambda a, b: (a * b).tanh(), mode=mode), torch.compile(lambda a, b: a + b, mode=mode)]
    plain = [lambda a, b: (a * b).tanh(), lambda a, b: a + b]
    weights = torch.randn(4 * MiB, device="cuda", requires_grad=True)
    # A branch first met after its stem has been replayed makes PyTorch restore a checkpoint of the pool.
    for branch in [0] * 4 + [1] * 4 + [0, 1] * 2:
        torch.compiler.cudagraph_mark_step_begin()
        (gradient,) = torch.autograd.grad(branches[branch](*stem(weights)).sum(), weights)
        (expected,) = torch.autograd.grad(plain[branch](weights.sin() * 2, weights.cos()).sum(), weights)
        torch.testing.assert_close(gradient, expected, atol=1e-4, rtol=1e-4)
        del gradient
        torch.cuda.empty_cache()
    if mode == "reduce-overhead":
        trees = torch._inductor.cudagraph_trees.get_container(0).tree_manager
        assert trees.debug_checkpointing_counter > 0


def test_a_mem_pool_holds_only_its_own_tensors() -> None:
    torch = installed_torch()
    private = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(private):
        inside = block(4 * MiB).fill_(1)
    outside = block(4 * MiB)
    assert [segment["address"] for segment in private.snapshot()] == [inside.data_ptr()] != [outside.data_ptr()]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_dataloader_workers() -> None:
    torch = installed_torch()
    import gc

    garbage = [block(MiB)]
    garbage.append(garbage)
    gc.disable()
    del garbage  # the workers free this tensor when they collect
    loader = torch.utils.data.DataLoader(
        range(64), 8, num_workers=3, multiprocessing_context="fork", pin_memory=True, timeout=60,
        worker_init_fn=lambda _: gc.collect(),
    )  # fmt: skip
    for _ in range(3):
        assert sum(batch.cuda(non_blocking=True).sum() for batch in loader).item() == sum(range(64))


def test_nccl_collectives_and_distributed_data_parallel(tmp_path: Path) -> None:
    torch = installed_torch()
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    distributed = torch.distributed
    distributed.init_process_group("nccl", f"file://{tmp_path}/store", rank=0, world_size=1)
    data = torch.arange(16 * MiB, dtype=torch.int32, device="cuda")  # on several pages
    gathered, exchanged = torch.empty_like(data), torch.empty_like(data)
    distributed.all_reduce(data, async_op=True).wait()
    distributed.all_gather_into_tensor(gathered, data)
    distributed.all_to_all_single(exchanged, gathered)
    assert torch.equal(exchanged.cpu(), torch.arange(16 * MiB, dtype=torch.int32))
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 1).cuda())
    model(torch.ones(3, 64, device="cuda")).sum().backward()
    assert (model.module.weight.grad == 3).all()
    distributed.destroy_process_group()


def test_pause_gives_the_card_back_and_keeps_the_data() -> None:
    torch = installed_torch()
    data = torch.arange(32 * MiB, device="cuda")
    address = data.data_ptr()
    with gpupolicy.pause():
        assert (torch.cuda.memory_reserved(), pool()["host_bytes"]) == (0, data.nbytes)
    assert (data.data_ptr(), pool()["host_bytes"]) == (address, 0)
    assert torch.equal(data.cpu(), torch.arange(32 * MiB))


def test_an_evictable_buffer_makes_room_and_comes_back() -> None:
    torch = installed_torch("spill", limit="256MiB")
    buffer, stream = gpupolicy.EvictableBuffer((40, MiB), torch.float32), torch.cuda.Stream()
    with buffer.pinned(stream), torch.cuda.stream(stream):
        view = torch.as_tensor(buffer, device="cuda")
        torch.cuda._sleep(200_000_000)
        view.fill_(5)
    block(200 * MiB).zero_()
    assert pool()["evicted_bytes"] > 0
    with buffer.pinned():
        assert view.min().item() == view.max().item() == 5


@pytest.mark.parametrize("backend", ["native", "cudaMallocAsync"])
def test_a_backend_named_in_the_environment_is_replaced(backend: str) -> None:
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = f"backend:{backend},pinned_num_register_threads:2"
    torch = installed_torch()
    assert torch.ones(8, pin_memory=True).cuda().sum().item() == 8
    assert pool()["allocations"] > 0


def test_install_works_after_cuda_is_initialised() -> None:
    import torch

    torch.cuda.set_device(0)
    torch.cuda.get_device_name()
    gpupolicy.install()
    assert block(MiB).nbytes == torch.cuda.memory_allocated() == client_live("torch")


def test_install_after_an_allocation_leaves_pytorch_as_it_was() -> None:
    import torch

    early = torch.ones(8, device="cuda")
    with pytest.raises(gpupolicy.InstallError, match="before the first CUDA tensor"):
        gpupolicy.install()
    assert (torch.cuda.get_allocator_backend(), gpupolicy.installed()) == ("native", False)
    assert (early + early).sum().item() == 16


@pytest.mark.own_process(CXX="no-such-compiler")
def test_with_no_compiler_the_import_fails_once_and_pytorch_still_works(tmp_path: Path) -> None:
    os.environ["XDG_CACHE_HOME"] = str(tmp_path)
    gpupolicy.install()
    with pytest.raises(gpupolicy.InstallError, match=r"needs a C\+\+ compiler"):
        import torch
    import torch

    assert torch.cuda.get_allocator_backend() == "native"
    assert torch.ones(8, device="cuda").sum().item() == 8
