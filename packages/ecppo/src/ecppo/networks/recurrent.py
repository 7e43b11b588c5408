"""A gated recurrent unit (Cho et al., 2014)."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from ecppo.core.noise import normal_like, orthogonalise

Params = dict[str, jax.Array]

# The slowest unit starts out remembering for about this many steps.
_LONGEST_MEMORY = 32


@dataclass(frozen=True)
class Gru:
    inputs: int
    size: int

    def init(self, key: jax.Array) -> Params:
        shapes = [(self.inputs, 3 * self.size), (3, self.size, self.size)]
        reading, recurrent = normal_like(
            key, [jax.ShapeDtypeStruct(s, jnp.float32) for s in shapes]
        )
        # Tallec and Ollivier (2018): a gate's bias is the log of its unit's time scale. With
        # biases of 0 every unit halves its memory in each step, and no gradient spans a delay.
        keeping = jnp.linspace(0, math.log(_LONGEST_MEMORY), self.size, dtype=jnp.float32)
        return {
            "input": reading / math.sqrt(self.inputs),
            "recurrent": jnp.concatenate(list(orthogonalise(recurrent)), axis=1),
            "bias": jnp.concatenate([keeping, jnp.zeros(2 * self.size, jnp.float32)]),
        }

    def step(self, params: Params, memory: jax.Array, inputs: jax.Array) -> jax.Array:
        """The memory [N, size] after `inputs` [N, inputs]."""
        return _advance(params, memory, inputs @ params["input"] + params["bias"])

    def unroll(
        self, params: Params, memory: jax.Array, inputs: jax.Array, ends: jax.Array
    ) -> jax.Array:
        """The memory after each of `inputs` [T, N, inputs]. It is cleared after `ends` [T, N]."""

        def advance(memory: jax.Array, step: Any) -> tuple[jax.Array, jax.Array]:
            drive, end = step
            memory = _advance(params, memory, drive)
            return jnp.where(end[:, None], 0.0, memory), memory

        return jax.lax.scan(advance, memory, (inputs @ params["input"] + params["bias"], ends))[1]


def _advance(params: Params, memory: jax.Array, drive: jax.Array) -> jax.Array:
    keep_drive, read_drive, new_drive = jnp.split(drive, 3, axis=-1)
    keep_echo, read_echo, new_echo = jnp.split(memory @ params["recurrent"], 3, axis=-1)
    keep = jax.nn.sigmoid(keep_drive + keep_echo)
    new = jnp.tanh(new_drive + jax.nn.sigmoid(read_drive + read_echo) * new_echo)
    return keep * memory + (1 - keep) * new
