"""The kernels compute Optax's Adam, after clipping the gradient's global norm."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ecppo.kernels.named import call_by_name, float_scalars


class AdamState(NamedTuple):
    """Checkpoints store Adam's step count and moments, so this layout is a format."""

    count: jax.Array  # type: ignore[assignment]  # It hides tuple.count, as in optax.
    mean: Any
    variance: Any

    def _stored_as(self) -> dict[str, Any]:
        return {"steps": self.count, "mean": self.mean, "variance": self.variance}


def adam_init(params: Any) -> AdamState:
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
    """Take a step of `optax.chain(clip_by_global_norm(max_norm), adam(learning_rate, eps=eps))`."""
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
    """Run `adam_step` for float32 on the kernel, since XLA's CPU code for it is not vectorised."""
    trees = {"parameters": params, "mean": state.mean, "variance": state.variance}

    def by_name(name: str, tree: Any) -> dict[str, jax.Array]:
        # XLA would copy a raveled array of a loop's state, element by element.
        return {f"{n}/{name}": leaf for n, leaf in enumerate(jax.tree.leaves(tree))}

    inputs = float_scalars(learning_rate=learning_rate, adam_eps=eps, max_grad_norm=max_norm)
    in_place = {"adam_count": state.count}
    for name, tree in trees.items():
        in_place |= by_name(name, tree)
    results = call_by_name("ecppo_adam", inputs | by_name("gradient", gradients), in_place)
    structure = jax.tree.structure(params)
    params, mean, variance = (
        jax.tree.unflatten(structure, [results[key] for key in by_name(name, params)])
        for name in trees
    )
    return params, AdamState(results["adam_count"], mean, variance)
