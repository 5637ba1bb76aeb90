"""A training job that is never idle, and knows nothing of its neighbours.

    python trainer.py GIB

It takes nearly GIB, prints "ready", and trains until standard input ends. To each line it answers with the median
seconds of a step. That is also the most work that it ever has queued, since it reads each step's loss.
"""

import json
import math
import select
import statistics
import sys
import time

import torch

WIDTH = 4096  # a layer takes about 300 MiB, with its gradient, Adam's state and its activations
torch.manual_seed(0)
torch.set_float32_matmul_precision("high")
layers = [torch.nn.Linear(WIDTH, WIDTH, device="cuda") for _ in range(3 * int(sys.argv[1]))]
optimizer = torch.optim.Adam([p for layer in layers for p in layer.parameters()], 1e-5, fused=True)


def step() -> float:
    began = time.perf_counter()
    x = inputs = torch.randn(1024, WIDTH, device="cuda")
    for layer in layers:
        x = x + layer(x).tanh()
    loss = (x + inputs).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad(set_to_none=False)
    if not math.isfinite(loss.item()):
        sys.exit(f"the loss is {loss.item()}")
    return time.perf_counter() - began


seconds = [step() for _ in range(3)]
print("ready", flush=True)
while True:
    seconds.append(step())
    if select.select([sys.stdin], [], [], 0)[0]:
        if not sys.stdin.readline():
            break
        print(json.dumps({"step_seconds": statistics.median(seconds)}), flush=True)
