"""This module implements generalised advantage estimation (GAE)."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def generalised_advantages(
    rewards: jax.Array,
    values: jax.Array,
    next_values: jax.Array,
    terminated: jax.Array,
    truncated: jax.Array,
    gamma: ArrayLike,
    gae_lambda: ArrayLike,
) -> jax.Array:
    """Compute GAE along the first axis, for T steps.

    `next_values` are those of the observations that the steps led to, before any reset. A truncated
    step that did not also terminate bootstraps from there.
    """
    errors = rewards + gamma * jnp.where(terminated, 0.0, next_values) - values
    decays = jnp.where(terminated | truncated, 0.0, gamma * gae_lambda)

    def step(later: jax.Array, inputs: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        error, decay = inputs
        advantage = error + decay * later
        return advantage, advantage

    return jax.lax.scan(step, jnp.zeros_like(errors[0]), (errors, decays), reverse=True)[1]
