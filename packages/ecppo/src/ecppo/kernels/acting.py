"""One call of the CPU kernel standardises a step's observations, stores them and acts.

Its specification is `Collector._act` in `learning/collect.py`.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.core.distributions import Distribution, Gaussian
from ecppo.core.moments import Moments
from ecppo.kernels.perceptron import Activation, Layers, flatten, layout_of, pad
from ecppo.kernels.rows import PackedRows, Rows


class Actor(NamedTuple):
    layers: Layers
    activation: Activation
    distribution: Distribution
    distribution_params: Any
    noise: jax.Array
    """The noise [T, N, outputs] covers the whole rollout."""


def act(
    actor: Actor,
    store: Rows,
    moments: Moments | None,
    time: jax.Array,
    observations: jax.Array,
    mask: jax.Array | None,
    finals: tuple[jax.Array, jax.Array] | None,
) -> tuple[PackedRows, Moments | None, jax.Array, jax.Array]:
    """Store the observations that step `time` led to, and choose the next actions.

    Args:
        moments: running moments that spare no feature, or None.
        time: counted from the rollout's start.
        observations: flat and raw, [N, features].
        mask: the actions that are allowed there, or None.
        finals: if the store keeps them, the final observations and which of them were truncated.

    Returns:
        The store, the moments, the actor's masked outputs, and the next step's actions.
    """
    distribution, (count, _) = actor.distribution, observations.shape
    no_floats, no_flags = np.zeros(0, np.float32), np.zeros(0, bool)
    in_place = *store, *(moments[:3] if moments else [no_floats] * 3)
    is_gaussian = isinstance(distribution, Gaussian)
    like = jax.eval_shape(distribution.sample, actor.distribution_params, *[actor.noise[0]] * 2)
    results = [
        *(jax.ShapeDtypeStruct(array.shape, array.dtype) for array in in_place),
        jax.ShapeDtypeStruct((count, distribution.size), jnp.float32),
        like if is_gaussian else jax.ShapeDtypeStruct((0,), jnp.float32),
        jax.ShapeDtypeStruct((0,), jnp.int32) if is_gaussian else like,
    ]
    aliases = {n: n for n in range(5 if moments else 2)}
    call = jax.ffi.ffi_call(
        "ecppo_act", results, input_output_aliases=aliases, vmap_method="sequential"
    )
    table, entries, *merged, outputs, actions, choices = call(
        *in_place,
        time,
        observations,
        *(finals or (no_floats, no_flags)),
        no_flags if mask is None else mask,
        actor.noise,
        actor.distribution_params.get("log_std", no_floats),
        *flatten(pad(actor.layers)),
        layout=np.array(layout_of(actor.layers, actor.activation), np.int32),
        groups=np.array(distribution.groups, np.int32),
    )
    moments = moments and Moments(*merged)
    return PackedRows(table, entries), moments, outputs, actions if is_gaussian else choices
