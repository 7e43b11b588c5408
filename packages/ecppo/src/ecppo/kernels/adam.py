"""Adam after a clip of the gradient's norm, in plain JAX: what the training kernel computes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

# Kingma and Ba's β₁ and β₂, as in csrc/train/adam.h.
_MEAN_DECAY = 0.9
_VARIANCE_DECAY = 0.999


class AdamState(NamedTuple):
    """Adam's memory. Checkpoints store it, so its layout is a format."""

    count: jax.Array  # type: ignore[assignment]  # It hides tuple.count, as in optax.
    """The number of steps taken, an int32."""
    mean: Any
    """The running mean of the gradients, shaped like the parameters."""
    variance: Any
    """The running mean of their squares."""

    def stored_as(self) -> dict[str, Any]:
        return {"steps": self.count, "mean": self.mean, "variance": self.variance}


def adam_init(params: Any) -> AdamState:
    """The state before the first step.

    Args:
        params: any pytree of arrays.

    Returns:
        A state of zeros.
    """
    mean, variance = (jax.tree.map(jnp.zeros_like, params) for _ in range(2))
    return AdamState(jnp.int32(0), mean, variance)


def adam_step(
    params: Any,
    gradients: Any,
    state: AdamState,
    learning_rate: ArrayLike,
    eps: ArrayLike,
    max_norm: ArrayLike,
) -> tuple[Any, AdamState]:
    """One step of `optax.chain(clip_by_global_norm(max_norm), adam(learning_rate, eps=eps))`.

    Args:
        params: any pytree of arrays.
        gradients: the loss's gradient, shaped like `params`.
        state: from `adam_init` or the step before.
        learning_rate: the step size. Like the next two, it may be traced.
        eps: added to the root of the variance.
        max_norm: gradients whose joint norm is larger are scaled down to it.

    Returns:
        The new parameters and state.
    """
    norm = jnp.sqrt(sum(jnp.sum(jnp.square(leaf)) for leaf in jax.tree.leaves(gradients)))
    gradients = jax.tree.map(
        lambda leaf: jnp.where(norm < max_norm, leaf, leaf / norm * max_norm), gradients
    )
    count = jnp.minimum(state.count, jnp.iinfo(jnp.int32).max - 1) + 1
    mean = jax.tree.map(
        lambda old, new: (1 - _MEAN_DECAY) * new + _MEAN_DECAY * old, state.mean, gradients
    )
    variance = jax.tree.map(
        lambda old, new: (1 - _VARIANCE_DECAY) * new**2 + _VARIANCE_DECAY * old,
        state.variance,
        gradients,
    )
    mean_mass, variance_mass = 1 - _MEAN_DECAY**count, 1 - _VARIANCE_DECAY**count

    def move(leaf: jax.Array, first: jax.Array, second: jax.Array) -> jax.Array:
        direction = first / mean_mass / (jnp.sqrt(second / variance_mass) + eps)
        return (leaf - learning_rate * direction).astype(leaf.dtype)

    return jax.tree.map(move, params, mean, variance), AdamState(count, mean, variance)
