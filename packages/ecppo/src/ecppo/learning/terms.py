"""What `learn` is given: samples, and a list of networks with their losses."""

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
    """The targets of each step of a trajectory, [T, N, ...], for a critic of H heads."""

    old_values: jax.Array
    """[T, N, H]. A head's frozen offset cancels in its error, so they omit it."""
    advantages: jax.Array
    """[T, N, H]: each head's target less its old value."""
    draw_advantages: jax.Array | None = None
    """[T, N, K], whose spread is the uncertainty; by default the policy's advantages."""
    policy_advantages: jax.Array | None = None
    """[T, N, any]: what the policy learns from, if not from `advantages`."""
    policy_weights: jax.Array | None = None
    """[T, N]. Each scales its step's gradient of the policy's loss, but not the metrics."""
    value_weights: jax.Array | None = None
    """[T, N]. Likewise for the value loss."""
    offsets: jax.Array | None = None
    """[T, N, H]: what `old_values` omit, for an extra loss that wants whole values."""


def checked_samples(samples: Any, heads: tuple[int, ...]) -> Samples:
    """As float32, or a UsageError unless they fit a critic whose values have the shape `heads`."""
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
    """What `learn` changes."""

    params: Any
    """A named tuple, with a field for each term."""
    optimizer: OptimizerState
    critic_states: dict[str, Any]
    """Of each term that has a critic."""


class Minibatch(NamedTuple):
    """What a loss sees. Its B samples lie along the first axis."""

    params: Any
    features: Batch
    outputs: dict[str, jax.Array]
    """Of each term's network, [members, B, outputs]."""
    samples: Samples
    trajectory: Trajectory
    """The whole of it: `take` picks this minibatch's steps."""
    steps: jax.Array
    key: jax.Array

    def take(self, by_step: Any) -> Any:
        return take(by_step, self.steps)


def take(by_step: Any, steps: jax.Array) -> Any:
    """Of arrays [T, N, ...], the `steps`, which are numbered t·N + n."""
    return jax.tree.map(
        lambda x: x.reshape(-1, *x.shape[2:]).at[steps].get(mode="promise_in_bounds"), by_step
    )


def weighted(terms: jax.Array, weights: jax.Array | None) -> jax.Array:
    """The same `terms` [..., B], with each sample's gradient scaled by its weight."""
    if weights is None:
        return terms
    constant = jax.lax.stop_gradient(terms)
    return constant + weights * (terms - constant)


class LossTerm(NamedTuple):
    """A network and its loss. `learn` descends on the sum of its terms' losses."""

    name: str
    """The field of the parameters that is the network's."""
    network: Network | None
    """None for a loss that needs no outputs but those of the other terms."""
    loss: Callable[[Any, Minibatch], tuple[jax.Array, Metrics]]
    """Of the network's outputs and the minibatch."""
    critic: Critic | None = None
    """If set, the outputs are its heads, and it hears of every step."""

    def outputs(self, params: Any, features: Batch) -> jax.Array | None:
        if self.network is None:
            return None
        own = getattr(params, self.name)
        if self.critic is None:
            return self.network.apply(own, features)
        return self.critic.heads(self.network, own, features)[..., None]
