"""Under a limit of 4 GiB, each of JAX, PyTorch and CuPy gets 3 GiB in turn, and never two at once."""

import gc
import itertools
import sys
from typing import Any

import cupy
import jax
import jax.numpy as jnp
import torch

WORDS = 3 * 2**30 // 4
MAKERS: dict[str, Any] = {
    "jax": lambda: jnp.ones(WORDS, jnp.float32).block_until_ready(),
    "torch": lambda: torch.ones(WORDS, device="cuda"),
    "cupy": lambda: cupy.ones(WORDS, cupy.float32),
}
REFUSALS = {
    "jax": jax.errors.JaxRuntimeError,
    "torch": torch.OutOfMemoryError,
    "cupy": cupy.cuda.memory.OutOfMemoryError,
}

for holder, asker in itertools.permutations(MAKERS, 2):
    held = MAKERS[holder]()
    try:
        MAKERS[asker]()
    except (REFUSALS[asker], ValueError) as error:
        assert isinstance(error, REFUSALS[asker]) or "RESOURCE_EXHAUSTED" in str(error), error
        print(error, file=sys.stderr)  # an adapter's has the report
    else:
        raise AssertionError(f"{asker} was served while {holder} had most of the limit")
    assert float(held[WORDS - 1]) == 1
    del held
    gc.collect()
    jnp.zeros(1).block_until_ready()  # JAX frees a little later, on a thread of its own
print("ok")
