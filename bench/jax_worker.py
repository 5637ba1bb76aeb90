"""Run jax_job.py, which prints its line, and then time its steps again for each line on standard input."""

import json
import sys
import time

import jax
from workloads import jax_job

for _ in sys.stdin:
    weights, began = jax_job.weights, time.perf_counter()
    for _ in range(jax_job.STEPS):
        weights = jax_job.step(weights)
    jax.block_until_ready(weights)
    print(json.dumps({"seconds": time.perf_counter() - began}), flush=True)
