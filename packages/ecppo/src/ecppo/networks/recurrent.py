"""This module implements the gated recurrent unit (Cho et al., 2014)."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from ecppo.core.noise import normal_like, orthogonalise

Params = dict[str, jax.Array]

# The slowest unit starts out remembering for about this many steps.
_MAX_TIME_SCALE = 32


@dataclass(frozen=True)
class Gru:
    inputs: int
    size: int

    def init(self, key: jax.Array) -> Params:
        shapes = [(self.inputs, 3 * self.size), (3, self.size, self.size)]
        input_weights, recurrent = normal_like(
            key, [jax.ShapeDtypeStruct(s, jnp.float32) for s in shapes]
        )
        # Tallec and Ollivier (2018): a gate's bias is the log of its unit's time scale. With
        # biases of 0 every unit halves its memory in each step, and no gradient spans a delay.
        update_bias = jnp.linspace(0, math.log(_MAX_TIME_SCALE), self.size, dtype=jnp.float32)
        return {
            "input": input_weights / math.sqrt(self.inputs),
            "recurrent": jnp.concatenate(list(orthogonalise(recurrent)), axis=1),
            "bias": jnp.concatenate([update_bias, jnp.zeros(2 * self.size, jnp.float32)]),
        }

    def step(self, params: Params, memory: jax.Array, inputs: jax.Array) -> jax.Array:
        """Return the memory [N, size] after `inputs` [N, inputs]."""
        return _cell(params, memory, inputs @ params["input"] + params["bias"])

    def unroll(
        self, params: Params, memory: jax.Array, inputs: jax.Array, ends: jax.Array
    ) -> jax.Array:
        """Return the memory after each of `inputs` [T, N, inputs], resetting after `ends`."""

        def advance(memory: jax.Array, step: Any) -> tuple[jax.Array, jax.Array]:
            projected, end = step
            memory = _cell(params, memory, projected)
            return jnp.where(end[:, None], 0.0, memory), memory

        return jax.lax.scan(advance, memory, (inputs @ params["input"] + params["bias"], ends))[1]


def _cell(params: Params, memory: jax.Array, projected: jax.Array) -> jax.Array:
    input_update, input_reset, input_new = jnp.split(projected, 3, axis=-1)
    hidden_update, hidden_reset, hidden_new = jnp.split(memory @ params["recurrent"], 3, axis=-1)
    update = jax.nn.sigmoid(input_update + hidden_update)
    new = jnp.tanh(input_new + jax.nn.sigmoid(input_reset + hidden_reset) * hidden_new)
    return update * memory + (1 - update) * new
