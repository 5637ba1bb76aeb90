"""What a team does without sharing: PyTorch copies a server's weights out to pinned tensors, and in again."""

import json
import sys

import torch

WIDTH = 8192  # as in workloads/server.py
pinned = [torch.empty(WIDTH, WIDTH, dtype=torch.bfloat16, pin_memory=True) for _ in range(8 * int(sys.argv[1]))]
weights: list[torch.Tensor] = []


def copy_in() -> None:
    weights.extend(layer.to("cuda", non_blocking=True) for layer in pinned)
    torch.cuda.synchronize()


def copy_out() -> None:
    for layer in pinned:
        layer.copy_(weights.pop(0), non_blocking=True)
    torch.cuda.synchronize()
    torch.cuda.empty_cache()


print("ready", flush=True)
for request in map(json.loads, sys.stdin):
    {"in": copy_in, "out": copy_out}[request]()
    print("{}", flush=True)
