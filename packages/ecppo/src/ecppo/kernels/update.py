"""All minibatch steps of a PPO update as one call of the kernel in csrc/update.

Its specification is the loop in `agents/ppo/optimise.py`, which runs wherever this does not apply.
"""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ecppo.kernels.adam import AdamState
from ecppo.kernels.mlp import Activation, Layers
from ecppo.kernels.mlp_native import ACTIVATIONS, flatten, pad, unflatten, unpad
from ecppo.kernels.rows import PackedRows, Rows

# As Outcome in csrc/update/update.h.
_OUTCOME = (
    *("uncertainty", "clip_scale", "clip_fraction", "approx_kl", "entropy", "policy_loss"),
    *("value_loss", "optimizer_steps"),
)


class Rates(NamedTuple):
    """Scalars, any of which may be traced, in the order of Rates in csrc/update/update.h."""

    learning_rate: ArrayLike
    adam_eps: ArrayLike
    max_norm: ArrayLike
    clip: ArrayLike
    value_clip: ArrayLike
    value_weight: ArrayLike
    entropy_weight: ArrayLike
    kl_limit: ArrayLike
    phi_low: ArrayLike
    phi_high: ArrayLike
    phi_slope: ArrayLike
    phi_midpoint: ArrayLike


class Networks(NamedTuple):
    """The trained parameters, or one of Adam's moments of them."""

    actor: Layers
    log_std: jax.Array | None
    critic: Layers


class Table(NamedTuple):
    """A row for each of the store's first N rows, for a critic of H members."""

    actions: jax.Array
    masks: jax.Array | None
    log_probs: jax.Array
    old_values: jax.Array
    advantages: jax.Array
    """[N, H]: each member's target less its old value."""
    policy_advantages: jax.Array | None
    """[N, P]; by default `advantages`."""
    draws: jax.Array | None
    """[N, K]; by default the policy's advantages."""


class Curvature(NamedTuple):
    """A Laplace critic's running Gauss-Newton diagonal, and how a step adds to it."""

    sums: Layers
    mass: jax.Array
    steps: jax.Array
    alpha: ArrayLike
    sigma: ArrayLike
    sigma_floor: float
    fixed_sigma: bool


def can_update(store: Rows, actor: Layers, critic: Layers) -> bool:
    """Whether `ppo_update` takes these.

    Args:
        store: the rollout's observations.
        actor: the layers of the actor.
        critic: the layers of the critic's members.

    Returns:
        True for a packed store and float32 networks of one depth, with a hidden layer.
    """
    in_float32 = all(leaf.dtype == jnp.float32 for leaf in jax.tree.leaves((actor, critic)))
    return isinstance(store, PackedRows) and len(actor) == len(critic) > 1 and in_float32


def ppo_update(
    networks: Networks,
    adam: AdamState,
    curvature: Curvature | None,
    store: Rows,
    table: Table,
    orders: jax.Array,
    rates: Rates,
    groups: tuple[int, ...],
    activation: Activation,
) -> tuple[Networks, AdamState, Curvature | None, dict[str, jax.Array]]:
    """Take one step of Adam on ECPPO's loss for each minibatch.

    Args:
        networks: the parameters, which `can_update` must accept.
        adam: the optimiser's state, whose moments are `Networks`.
        curvature: what to keep up after each step, for a critic of one member.
        store: the observations.
        table: the rest of each sample.
        orders: row numbers, [minibatches, samples in each].
        rates: the coefficients. A minibatch whose approx_kl is past `kl_limit` ends the update.
        groups: the sizes of the choices that the actor gives logits of; none for a Gaussian.
        activation: what follows each hidden layer.

    Returns:
        The first three arguments after the last step, and the means of the loss's metrics, with
        the number of steps taken as "optimizer_steps".
    """
    count, gaussian = len(table.log_probs), not groups

    def columns(array: jax.Array | None, dtype: Any = jnp.float32) -> Any:
        return np.zeros((count, 0), dtype) if array is None else dtype(array).reshape(count, -1)

    kept = curvature or Curvature([], jnp.float32(0), jnp.int32(0), 0.0, 0.0, 0.0, False)
    inputs = [
        *store,
        orders.astype(jnp.int32),
        columns(None if gaussian else table.actions, jnp.int32),
        columns(table.actions if gaussian else None),
        columns(table.masks, jnp.bool_),
        table.log_probs.astype(jnp.float32),
        *map(columns, (table.old_values, table.advantages, table.policy_advantages, table.draws)),
        jnp.array(rates, jnp.float32),
        jnp.array([kept.alpha, kept.sigma, kept.sigma_floor], jnp.float32),
    ]
    trees = networks, adam.mean, adam.variance
    state = [adam.count, kept.steps, kept.mass]
    state += [*itertools.chain(*map(_flatten, trees)), *flatten(pad(kept.sums))]
    call = jax.ffi.ffi_call(
        "ecppo_ppo_update",
        [
            jax.ShapeDtypeStruct((len(_OUTCOME),), jnp.float32),
            *(jax.ShapeDtypeStruct(array.shape, array.dtype) for array in state),
        ],
        input_output_aliases={len(inputs) + n: 1 + n for n in range(len(state))},
        vmap_method="sequential",
    )
    outcome, adam_count, steps, mass, *arrays = call(
        *inputs,
        *state,
        depth=np.int32(len(networks.actor)),
        activation=np.int32(ACTIVATIONS.index(activation)),
        groups=np.array(groups, np.int32),
        fixed_sigma=bool(kept.fixed_sigma),
    )
    size = 4 * len(networks.actor) + 1
    networks, mean, variance = (_unflatten(arrays[n * size :], networks) for n in range(3))
    if curvature is not None:
        sums = unpad(unflatten(arrays[3 * size :]), curvature.sums)
        curvature = curvature._replace(sums=sums, mass=mass, steps=steps)
    metrics = dict(zip(_OUTCOME, outcome, strict=True))
    return networks, AdamState(adam_count, mean, variance), curvature, metrics


def _flatten(networks: Networks) -> list[jax.Array]:
    log_std = jnp.zeros(0, jnp.float32) if networks.log_std is None else networks.log_std
    return [*flatten(pad(networks.actor)), log_std, *flatten(pad(networks.critic))]


def _unflatten(arrays: list[jax.Array], like: Networks) -> Networks:
    size = 2 * len(like.actor)
    return Networks(
        unpad(unflatten(arrays[:size]), like.actor),
        None if like.log_std is None else arrays[size],
        unpad(unflatten(arrays[size + 1 : 2 * size + 1]), like.critic),
    )
