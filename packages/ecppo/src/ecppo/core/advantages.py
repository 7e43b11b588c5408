"""Generalised advantage estimation."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def generalised_advantages(
    rewards: jax.Array,
    values: jax.Array,
    final_values: jax.Array,
    terminated: jax.Array,
    truncated: jax.Array,
    gamma: ArrayLike,
    gae_lambda: ArrayLike,
) -> jax.Array:
    """GAE along the first axis, for T steps of one value function.

    `values` has T + 1 entries, the last for the observation after the last step. A truncated step
    that did not also terminate bootstraps from `final_values`, the value of the observation that
    ended the episode: the next entry of `values` already belongs to a new one.
    """
    next_values = jnp.where(terminated, 0.0, jnp.where(truncated, final_values, values[1:]))
    errors = rewards + gamma * next_values - values[:-1]
    decays = jnp.where(terminated | truncated, 0.0, gamma * gae_lambda)

    def step(later: jax.Array, inputs: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        error, decay = inputs
        advantage = error + decay * later
        return advantage, advantage

    return jax.lax.scan(step, jnp.zeros_like(errors[0]), (errors, decays), reverse=True)[1]
