"""Keeps each environment's latest steps, so that a path can begin before its rollout."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ecppo.agents.optimism.settings import OptimisticSettings
from ecppo.learning.model import Model

_LONGEST_PATH = 256
# The history is part of every checkpoint, so wide observations get a shorter one.
_MOST_BYTES = 48 * 2**20


class Steps(NamedTuple):
    """These are steps outside their trajectory, with flat and raw observations."""

    observations: jax.Array
    memories: Any
    masks: Any
    actions: jax.Array


class History(NamedTuple):
    """Arrays are [rows, N, ...]. A rollout's rows are in order, and a history's are a ring."""

    steps: Steps
    ends: jax.Array

    @staticmethod
    def start(config: OptimisticSettings, model: Model) -> "History":
        row = config.num_envs * model.spaces.features * (1 if model.spaces.bytes_kept else 4)
        wanted = max(_LONGEST_PATH, config.rollout_steps + _LONGEST_PATH // 2)
        shape = max(min(wanted, _MOST_BYTES // row), 1), config.num_envs
        return History(blank_steps(model, shape), jnp.ones(shape, bool))

    def path_length(self, rollout_steps: int) -> int:
        return min(max(len(self.ends), rollout_steps), _LONGEST_PATH)

    def after(self, rollout: "History", update: ArrayLike) -> "History":
        kept, length = len(self.ends), len(rollout.ends)
        rows = (update * length + jnp.arange(length, dtype=jnp.int32)[-kept:]) % kept
        return jax.tree.map(
            lambda old, new: old.at[rows].set(new[-kept:].astype(old.dtype)), self, rollout
        )

    def path(
        self, rollout: "History", update: ArrayLike, advantages: jax.Array, gamma: ArrayLike
    ) -> tuple[Steps, jax.Array]:
        """Return one environment's steps around the largest of `advantages` [T, N], and theirs.

        Those that led there in the same episode get at least that advantage, discounted. Call it on
        the history `after` that rollout.
        """
        kept, (length, count) = len(self.ends), advantages.shape
        past = max(kept - length, 0)
        find, env = jnp.divmod(jnp.int32(jnp.argmax(advantages)), count)
        span = self.path_length(length)
        times = jnp.clip(find - span // 2, -past, length - span) + jnp.arange(span, dtype=jnp.int32)
        rows, now = (update * length + times) % kept, jnp.maximum(times, 0)

        def joined(old: jax.Array, new: jax.Array) -> jax.Array:
            is_past = jnp.expand_dims(times < 0, range(1, old.ndim - 1))
            return jnp.where(is_past, old[rows, env], new[now, env].astype(old.dtype))

        steps, ends = jax.tree.map(joined, self, rollout)
        last_end = times.max(where=ends & (times < find), initial=-past - 1)
        led_there = (last_end < times) & (times <= find)
        shared = jnp.where(
            led_there, advantages[find, env] * gamma ** jnp.float32(find - times), 0.0
        )
        return steps, jnp.maximum(shared, jnp.where(times < 0, 0.0, advantages[now, env]))


def blank_steps(model: Model, shape: tuple[int, int]) -> Steps:
    spaces, count = model.spaces, shape[0] * shape[1]
    outputs = jnp.zeros((count, spaces.actions.size), jnp.float32)
    steps = Steps(
        jnp.zeros((count, spaces.features), "u1" if spaces.bytes_kept else "f4"),
        model.initial_memory(count),
        outputs == 0 if spaces.masked else None,
        spaces.actions.sample(spaces.actions.init(), outputs, outputs),
    )
    return jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), steps)
