"""Training through torch.compile with CUDA graphs. Under `run` that needs install()."""

import os

import gpupolicy

if os.environ.get("GPUPOLICY_RUN"):
    gpupolicy.install()

import torch
from torch._inductor import cudagraph_trees
from torch_rounds import checksum, repeat

WIDTH = 1024
untrained = [torch.randn(WIDTH, WIDTH, device="cuda") / WIDTH**0.5 for _ in range(4)]
weights = [torch.nn.Parameter(w.clone()) for w in untrained]


@torch.compile(mode="reduce-overhead")
def forward(x: torch.Tensor) -> torch.Tensor:
    for w in weights:
        x = (x @ w).tanh() * 1.5
    return x


def step() -> torch.Tensor:
    torch.compiler.cudagraph_mark_step_begin()
    loss = forward(torch.randn(256, WIDTH, device="cuda")).square().mean()
    gradients = torch.autograd.grad(loss, weights)
    with torch.no_grad():
        for w, gradient in zip(weights, gradients, strict=True):
            w.sub_(gradient, alpha=0.1)
    return loss.detach()


def one_round() -> list[float]:
    with torch.no_grad():
        for w, first in zip(weights, untrained, strict=True):
            w.copy_(first)
    losses = [step() for _ in range(20)]
    return [losses[-1].item(), checksum(untrained)]


repeat(one_round)
trees = cudagraph_trees.get_container(0).tree_manager
assert trees and any(trees.roots.values()), "no CUDA graph was recorded"
