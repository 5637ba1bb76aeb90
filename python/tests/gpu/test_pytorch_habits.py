"""What PyTorch's own tests take for granted, where only a card can show it. The rest is in ../torch_adapter.

Each program runs in a process of its own, which starts this file with the mode and the program's name.
"""

import multiprocessing
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection

import pytest

MiB = 1 << 20
LIMIT = 1024 * MiB
CASES: list[tuple[str, str]] = []
Program = Callable[[], None]


def program(*modes: str) -> Callable[[Program], Program]:
    def enter(function: Program) -> Program:
        CASES.extend((mode, function.__name__) for mode in modes)
        return function

    return enter


def in_a_thread(work: Callable[[], object]) -> object:
    results = []
    thread = threading.Thread(target=lambda: results.append(work()))
    thread.start()
    thread.join()
    return results[0]


@program("install", "run")
def sets_options_after_the_import() -> None:
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "backend:native,per_process_memory_fraction:0.002"
    allowed = int(0.002 * torch.cuda.get_device_properties(0).total_memory)
    assert block(allowed - 24 * MiB, 1)[-1] == 1 and torch.cuda.get_allocator_backend() == "gpupolicy"
    with pytest.raises(torch.OutOfMemoryError, match=r"^CUDA out of memory\. Tried to allocate [\d.]+ MiB\. GPU 0"):
        block(allowed + 8 * MiB)


@program("run")
def brings_its_own_allocator() -> None:
    allocator, segments = own_allocator()
    torch.cuda.memory.change_current_allocator(allocator)
    torch.cuda.synchronize()  # the allocator needs a context
    kept = block(512 * MiB, 3)
    assert segments.value == 1 and kept[-1] == 3
    assert 480 * MiB < torch.cuda.mem_get_info()[0] <= 512 * MiB


@program("install")
def plots_an_annotated_history() -> None:
    from torch.cuda import _memory_viz

    torch.cuda.init()
    torch.cuda.memory._record_memory_history(stacks="python", global_record_annotations=True)
    torch.cuda.memory._set_memory_metadata("warm-up")
    with torch.profiler.record_function("loading"):
        kept = block(MiB)
    block(MiB)
    snapshot = torch.cuda.memory._snapshot()
    assert {event["user_metadata"] for event in snapshot["device_traces"][0]} == {"warm-up"}
    assert [note["name"] for note in snapshot["external_annotations"]] == ["loading"] * 2
    assert [segment["address"] for segment in snapshot["segments"]] == [kept.data_ptr()]
    assert _memory_viz.trace_plot(snapshot) and _memory_viz.segment_plot(snapshot)


@program("install", "run")
def captures_random_numbers_beside_a_busy_thread() -> None:
    staged, graph = torch.full((MiB,), 2.0).pin_memory(), torch.cuda.CUDAGraph()
    torch.cuda.manual_seed(1)
    expected = torch.rand(MiB, device="cuda") + staged.cuda()
    for mode in ("thread_local", "relaxed"):
        with torch.cuda.graph(graph, capture_error_mode=mode):
            result = torch.rand(MiB, device="cuda") + staged.to("cuda", non_blocking=True)
            bystander = in_a_thread(lambda: torch.empty(64 * MiB, dtype=torch.uint8, device="cuda"))
        pools = {segment["address"]: segment["segment_pool_id"] for segment in torch.cuda.memory_snapshot()}
        assert (pools[result.data_ptr()], pools[bystander.data_ptr()]) == (graph.pool(), (0, 0))
        torch.cuda.manual_seed(1)
        graph.replay()
        graph.reset()
        torch.cuda.empty_cache()
        assert torch.equal(result, expected)


@program("install")
def captures_cudnn_with_dropout() -> None:
    network, steps = torch.nn.GRU(64, 64, 2, dropout=0.25).cuda(), torch.ones(8, 4, 64, device="cuda")
    network(steps)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output, _ = network(steps)
    output.detach().fill_(torch.nan)
    torch.cuda.empty_cache()
    graph.replay()
    assert output.isfinite().all() and network(steps)[0].isfinite().all()


@program("install", "run")
def nests_pools_and_outlives_them() -> None:
    allocator, segments = own_allocator()
    plain, own = torch.cuda.MemPool(no_split=True), torch.cuda.MemPool(allocator.allocator())
    with torch.cuda.use_mem_pool(plain):
        with torch.cuda.use_mem_pool(own):
            weights = block(600 * MiB, 5)
        small, elsewhere = block(MiB), in_a_thread(lambda: block(MiB))
        torch.cuda.empty_cache()
    assert [segment["address"] for segment in plain.snapshot()] == [small.data_ptr()] != [elsewhere.data_ptr()]
    assert 360 * MiB < torch.cuda.mem_get_info()[0] <= 424 * MiB
    del own, allocator
    assert weights[-1] == 5 and segments.value == 1
    del weights
    assert block(900 * MiB, 1)[-1] == 1 and segments.value == 0


def _receive(sender: Connection) -> None:
    written, weight, flags, nothing = sender.recv()
    written.synchronize()
    assert weight.requires_grad and weight.tolist() == [2, 2] and flags.tolist() == [9] * 3 and nothing.numel() == 0
    with pytest.raises(RuntimeError, match="received from another process"):
        sender.send(flags)
    weight.detach().add_(1)
    torch.cuda.synchronize()
    del weight, flags
    while (batch := sender.recv()) is not None:
        last = batch[-1].item()
        del batch
        sender.send(last)


@program("install", "run")
def sends_an_event_a_parameter_and_more_than_its_limit() -> None:
    context = multiprocessing.get_context("spawn")
    receiver, far_end = context.Pipe()
    process = context.Process(target=_receive, args=[far_end], daemon=True)
    process.start()
    far_end.close()
    weight, written = torch.nn.Parameter(torch.ones(2, device="cuda")), torch.cuda.Event(interprocess=True)
    weight.detach().mul_(2)
    written.record()
    receiver.send((written, weight, block(3, 9), block(0)))
    for value in range(10):
        receiver.send(block(200 * MiB, value))  # and drops it before it has arrived
        assert receiver.recv() == value
    receiver.send(None)
    process.join()
    assert process.exitcode == 0 and weight.tolist() == [3, 3]


@pytest.mark.parametrize(("mode", "name"), CASES)
def test_program(mode: str, name: str, child_env: dict[str, str]) -> None:
    launcher = [sys.executable, "-m", "gpupolicy", "run", "--limit", f"{LIMIT >> 20}MiB", "--"] if mode == "run" else []
    command = [*launcher, sys.executable, __file__, mode, name]
    result = subprocess.run(command, env=child_env, capture_output=True, text=True, timeout=180)
    assert result.returncode == 0, result.stderr


if __name__ in ("__main__", "__mp_main__"):
    if sys.argv[1] == "install":
        import gpupolicy

        gpupolicy.install(limit=LIMIT)
    import torch
    from drop_in_programs import block, own_allocator

if __name__ == "__main__":
    globals()[sys.argv[2]]()
