"""A tensor that is dropped keeps its pages until a green context's queued work has read it."""

import contextlib
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest

import gpupolicy
from support import MiB, pool

pytestmark = pytest.mark.own_process

WORDS = 32 * MiB
STALL_CYCLES = 2_000_000_000  # about a second


class Job:
    """Sums a tensor into another, behind a kernel that stalls the stream."""

    def __init__(self, **options: Any) -> None:
        gpupolicy.install(**options)
        import torch

        self.torch = torch
        contexts = pytest.importorskip("torch.cuda.green_contexts")
        self.total = torch.zeros(WORDS, device="cuda")
        torch.cuda.synchronize()
        self.green = contexts.GreenContext.create(num_sms=16, device_id=0)
        self.sources: list[Any] = []

    @contextlib.contextmanager
    def in_green(self) -> Iterator[None]:
        self.green.set_context()
        try:
            yield
        finally:
            self.green.pop_context()

    def make_source(self) -> None:
        self.sources.append(self.torch.full((WORDS,), 5.0, device="cuda"))

    def queue_sum(self) -> None:
        self.total.add_(self.sources[0])  # loading a kernel may wait for the device, so do that first
        self.torch.cuda._sleep(STALL_CYCLES)
        self.total.add_(self.sources[0])
        assert not self.torch.cuda.current_stream().query()

    def check(self) -> None:
        self.torch.cuda.synchronize()
        assert self.total.min().item() == self.total.max().item() == 10


def test_empty_cache_under_a_green_context() -> None:
    job = Job()
    job.make_source()
    held = pool()["held_bytes"]
    with job.in_green():
        job.queue_sum()
        job.sources.clear()
        job.torch.cuda.empty_cache()
    job.check()
    assert pool()["held_bytes"] < held


def test_another_thread_drops_the_tensor_and_trims() -> None:
    job = Job()
    with job.in_green(), ThreadPoolExecutor(1) as other:
        job.make_source()
        job.queue_sum()
        other.submit(job.sources.clear).result()
        other.submit(gpupolicy.trim).result()
    job.check()


def test_a_larger_tensor_needs_the_dropped_ones_pages() -> None:
    job = Job(limit="400MiB")
    with job.in_green():
        job.make_source()
        job.sources.append(job.torch.empty(2 * MiB, device="cuda"))  # so that the freed range cannot be extended
        job.queue_sum()
        del job.sources[0]
        job.torch.zeros(WORDS * 3 // 2, device="cuda")
    job.check()


def test_the_policy_gives_back_idle_cache() -> None:
    job = Job(policy="lazyinit", settings={"idle": "50ms"})
    with job.in_green():
        job.make_source()
        job.queue_sum()
        job.sources.clear()
        while not job.torch.cuda.current_stream().query():
            time.sleep(0.01)
    job.check()


def test_a_green_contexts_own_stream() -> None:
    job = Job()
    if not hasattr(job.green, "Stream"):
        pytest.skip("this PyTorch makes no streams in a green context")
    with job.torch.cuda.stream(job.green.Stream()):
        job.make_source()
        job.queue_sum()
    job.sources.clear()
    job.torch.cuda.empty_cache()
    job.check()
