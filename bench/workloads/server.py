"""A model server that knows nothing of its neighbours.

    python server.py GIB [--graph]

It loads GIB of weights and prints "ready". Each line on standard input is a number of passes over them; the answer
is one JSON line with the seconds taken and the result, which must be the same every time.
"""

import json
import sys
import time

import torch

WIDTH = 8192  # a layer is 128 MiB
torch.manual_seed(0)
weights = [
    torch.randn(WIDTH, WIDTH, device="cuda", dtype=torch.bfloat16).div_(WIDTH**0.5) for _ in range(8 * int(sys.argv[1]))
]
inputs = torch.randn(256, WIDTH, device="cuda", dtype=torch.bfloat16)


def forward() -> torch.Tensor:
    x = inputs
    for w in weights:
        x = torch.nn.functional.rms_norm(x @ w, (WIDTH,))
    return x.float().sum()


def captured() -> torch.Tensor:
    graph.replay()
    return output


step = forward
forward().item()
if "--graph" in sys.argv:
    graph, step = torch.cuda.CUDAGraph(), captured
    with torch.cuda.graph(graph):
        output = forward()
print("ready", flush=True)
for line in sys.stdin:
    start = time.perf_counter()
    results = {step().item() for _ in range(int(line))}
    print(json.dumps({"seconds": round(time.perf_counter() - start, 4), "results": sorted(results)}), flush=True)
