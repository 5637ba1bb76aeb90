"""A small training loop in JAX, which launches from threads of its own."""

import jax
import jax.numpy as jnp
import numpy as np
from rounds import repeat

WIDTH = 1024
generator = np.random.default_rng(0)
batch = generator.standard_normal((512, WIDTH), np.float32)
untrained = [jnp.asarray(generator.standard_normal((WIDTH, WIDTH), np.float32) / 32) for _ in range(6)]


def loss(weights: list[jax.Array], hidden: jax.Array) -> jax.Array:
    for w in weights:
        hidden = jnp.tanh(hidden @ w)
    return (hidden**2).mean()


@jax.jit
def step(weights: list[jax.Array], inputs: jax.Array) -> tuple[list[jax.Array], jax.Array]:
    value, gradients = jax.value_and_grad(loss)(weights, inputs)
    return jax.tree.map(lambda w, g: w - 0.1 * g, weights, gradients), value


@jax.jit
def checksum(weights: list[jax.Array]) -> jax.Array:
    return sum(jax.lax.bitcast_convert_type(w, jnp.uint32).sum() for w in weights)


def one_round() -> list[float]:
    weights = untrained
    for _ in range(20):
        weights, value = step(weights, jax.device_put(batch))
    return [float(value), int(checksum(untrained))]


repeat(one_round)
