"""Times the network kernel without a run around it, for tools/benchmarks/benchmark.py."""

import functools
import json
import sys
import timeit
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.envs.base import EnvOptions
from ecppo.envs.make import make_environment
from ecppo.kernels.backend import choose
from ecppo.kernels.keys import with_native_keys
from ecppo.kernels.rows import Batch, create_store
from ecppo.networks.perceptron import Perceptron


def _random_play(env: str, key: jax.Array) -> jax.Array:
    environment = make_environment(env, EnvOptions())

    def play(state: Any, keys: jax.Array) -> tuple[Any, jax.Array]:
        actions = jax.random.randint(keys[0], (64,), 0, environment.spaces.actions.size)
        state, step = environment.step(keys, state, actions)
        return state, step.observation

    state = environment.reset(jax.random.split(key, 64))[0]
    return jax.lax.scan(play, state, jax.random.split(key, (128, 64)))[1][::8].reshape(1024, -1)


def network(env: str | None, activation: Any) -> dict[str, float]:
    """Milliseconds for a critic's forward and backward pass on 1,024 inputs.

    They come from random play or, without `env`, are noise that leaves the kernel nothing to skip.
    """
    choose("network", "native")
    key = jax.random.key(0)
    seen = _random_play(env, key) if env else jax.random.normal(key, (1024, 16))
    critic = Perceptron((seen.shape[1], 64, 64, 1), activation, 1.0)
    params = jax.jit(with_native_keys(lambda key: critic.init(key, 1)))(key)
    gradient = jax.grad(lambda params, batch: jnp.sum((critic.apply(params, batch) - 1) ** 2))

    @jax.jit
    def descend(params: Any, batch: Batch) -> Any:  # A loop, so that dispatch does not count.
        def step(_: int, params: Any) -> Any:
            return jax.tree.map(lambda p, g: p - 1e-9 * g, params, gradient(params, batch))

        return jax.lax.fori_loop(0, 20, step, params)

    figures = {"distinct": float(len(np.unique(seen, axis=0)))}
    for name in ("native", "reference"):
        batch = Batch(create_store(seen, 1024, native=name == "native"), jnp.arange(1024))
        run = functools.partial(descend, params, batch)
        seconds = timeit.repeat(lambda run=run: jax.block_until_ready(run()), number=1, repeat=20)  # type: ignore[misc]
        figures[name] = 1e3 / 20 * min(seconds)
    return figures | {"features": seen.shape[1]}


if __name__ == "__main__":
    print(json.dumps(network(**json.loads(sys.argv[-1]))))
