"""Fills the pool before any kernel is loaded, and then runs matmuls and convolutions in the little that it frees."""

import json
import sys
import time

import gpupolicy

if len(sys.argv) > 1:
    gpupolicy.install(process_limit=sys.argv[1])

import torch

MIB = 2**20


def fill(ballast: list[torch.Tensor]) -> None:
    try:
        while True:
            ballast.append(torch.empty(32 * MIB, dtype=torch.uint8, device="cuda"))
    except torch.OutOfMemoryError:
        return


def work(dtype: torch.dtype) -> None:
    layers = [torch.nn.Conv2d(16, 32, 3), torch.nn.BatchNorm2d(32), torch.nn.ReLU(), torch.nn.Flatten()]
    model = torch.nn.Sequential(*layers, torch.nn.Linear(32 * 30 * 30, 64)).to("cuda", dtype)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        model(torch.randn(32, 16, 32, 32, device="cuda", dtype=dtype)).square().mean().backward()
        optimizer.step()
    square = torch.randn(2048, 2048, device="cuda", dtype=dtype)
    (square @ square).softmax(0).sort().values.sum().item()


def rest_mib() -> int:
    pool = gpupolicy.stats()["devices"][0]
    return (pool["process_bytes"] - pool["held_bytes"] - pool["charged_bytes"]) // MIB


ballast: list[torch.Tensor] = []
rests = []
for dtype in (torch.float32, torch.bfloat16):
    fill(ballast)
    rests.append(rest_mib())
    del ballast[-16:]  # these stay held, as cache
    work(dtype)
fill(ballast)
time.sleep(0.2)
print(json.dumps(gpupolicy.stats()["devices"][0] | {"rests_mib": [*rests, rest_mib()]}))
