"""`learn` is given samples, and loss terms: networks with their losses."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ecppo.critics.base import Critic
from ecppo.errors import UsageError
from ecppo.kernels.rows import Batch
from ecppo.learning.optimizers import OptimizerState
from ecppo.learning.state import Metrics
from ecppo.learning.trajectory import Trajectory
from ecppo.networks.base import Network


class Samples(NamedTuple):
    """Samples are the targets [T, N, ...] of a trajectory, for a critic of H heads."""

    old_values: jax.Array
    """These values [T, N, H] omit each head's frozen offset, which cancels in its error."""
    advantages: jax.Array
    """An advantage [T, N, H] is a head's target less its old value."""
    draw_advantages: jax.Array | None = None
    """The spread of these [T, N, K] is the uncertainty. They default to the policy's."""
    policy_advantages: jax.Array | None = None
    """If set, the policy learns from these [T, N, any] instead of `advantages`."""
    policy_weights: jax.Array | None = None
    """These [T, N] scale each step's gradient of the policy loss, but not the metrics."""
    value_weights: jax.Array | None = None
    """These [T, N] do the same for the value loss."""
    offsets: jax.Array | None = None
    """These [T, N, H] are what `old_values` omit, for an extra loss that needs whole values."""


def checked_samples(samples: Any, heads: tuple[int, ...]) -> Samples:
    """Cast to float32, and raise a UsageError unless they fit values of the shape `heads`."""
    if not isinstance(samples, Samples):
        raise UsageError(
            f"targets must give what Ppo.targets does, changed with _replace, not a "
            f"{type(samples).__name__}."
        )
    for name, array in samples._asdict().items():
        if array is None and name in Samples._field_defaults:
            continue
        shape, wanted = jnp.shape(array), heads[:2] if name.endswith("_weights") else heads
        if name.endswith("_advantages") and len(shape) == 3:
            wanted = (*heads[:2], max(shape[2], 1))
        if shape != wanted:
            raise UsageError(
                f"the {name} of targets must have shape {list(wanted)}, not {list(shape)}."
            )
    return jax.tree.map(jnp.float32, samples)


class Learning(NamedTuple):
    """`learn` updates this training state."""

    params: Any
    """The parameters are a named tuple, with a field for each term."""
    optimizer: OptimizerState
    critic_states: dict[str, Any]
    """This maps the name of each term that has a critic to the critic's state."""


class Minibatch(NamedTuple):
    """A loss sees this minibatch, with its B samples along the first axis."""

    params: Any
    features: Batch
    outputs: dict[str, jax.Array]
    """This maps each term's name to its network's outputs [members, B, outputs]."""
    samples: Samples
    trajectory: Trajectory
    """This is the whole trajectory, from which `take` picks the minibatch's steps."""
    steps: jax.Array
    key: jax.Array

    def take(self, by_step: Any) -> Any:
        return take(by_step, self.steps)


def take(by_step: Any, steps: jax.Array) -> Any:
    """Gather the `steps`, numbered t·N + n, from arrays [T, N, ...]."""
    return jax.tree.map(
        lambda x: x.reshape(-1, *x.shape[2:]).at[steps].get(mode="promise_in_bounds"), by_step
    )


def weighted(terms: jax.Array, weights: jax.Array | None) -> jax.Array:
    """Return the same `terms` [..., B], with each sample's gradient scaled by its weight."""
    if weights is None:
        return terms
    constant = jax.lax.stop_gradient(terms)
    return constant + weights * (terms - constant)


class LossTerm(NamedTuple):
    """A loss term is a network and its loss. `learn` descends on the sum of its terms' losses."""

    name: str
    """The network's parameters are the field of this name."""
    network: Network | None
    """This is None for a loss that needs no outputs but those of the other terms."""
    loss: Callable[[Any, Minibatch], tuple[jax.Array, Metrics]]
    """The loss takes the network's outputs and the minibatch."""
    critic: Critic | None = None
    """If set, the outputs are its heads, and its `after_step` follows every step."""

    def outputs(self, params: Any, features: Batch) -> jax.Array | None:
        if self.network is None:
            return None
        own = getattr(params, self.name)
        if self.critic is None:
            return self.network.apply(own, features)
        return self.critic.heads(self.network, own, features)[..., None]
