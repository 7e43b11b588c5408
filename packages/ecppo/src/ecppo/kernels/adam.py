"""Optax's Adam after a clip of the gradient's norm: what the kernels compute."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ecppo.kernels.named import call_by_name, float_scalars


class AdamState(NamedTuple):
    """Adam's memory. Checkpoints store it, so its layout is a format."""

    count: jax.Array  # type: ignore[assignment]  # It hides tuple.count, as in optax.
    """The number of steps taken, an int32."""
    mean: Any
    """The running mean of the gradients, shaped like the parameters."""
    variance: Any
    """The running mean of their squares."""

    def _stored_as(self) -> dict[str, Any]:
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
    import optax  # Here, since it is slow to import and the kernel does without.

    gradients, _ = optax.clip_by_global_norm(max_norm).update(gradients, optax.EmptyState())
    adam = optax.scale_by_adam(eps=eps)
    directions, moments = adam.update(gradients, optax.ScaleByAdamState(*state))
    changes = optax.tree.scale(-jnp.asarray(learning_rate), directions)
    return optax.apply_updates(params, changes), AdamState(*moments)


def native_adam_step(
    params: Any,
    gradients: Any,
    state: AdamState,
    learning_rate: ArrayLike,
    eps: ArrayLike,
    max_norm: ArrayLike,
) -> tuple[Any, AdamState]:
    """`adam_step` on the kernel, for float32. XLA's CPU code for it goes weight by weight."""
    trees = {"parameters": params, "mean": state.mean, "variance": state.variance}

    def by_name(name: str, tree: Any) -> dict[str, jax.Array]:
        return {f"{n}/{name}": leaf.ravel() for n, leaf in enumerate(jax.tree.leaves(tree))}

    inputs = float_scalars(learning_rate=learning_rate, adam_eps=eps, max_grad_norm=max_norm)
    changing = {"adam_count": state.count}
    for name, tree in trees.items():
        changing |= by_name(name, tree)
    results = call_by_name("ecppo_adam", inputs | by_name("gradient", gradients), changing)
    leaves, structure = jax.tree.flatten(params)
    params, mean, variance = (
        jax.tree.unflatten(
            structure, [results[f"{n}/{name}"].reshape(x.shape) for n, x in enumerate(leaves)]
        )
        for name in trees
    )
    return params, AdamState(results["adam_count"], mean, variance)
