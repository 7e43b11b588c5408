"""A model holds an on-policy agent's networks, and makes the weights for acting and valuing."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ecppo.core.moments import Moments
from ecppo.core.spaces import Spaces
from ecppo.critics.base import Critic
from ecppo.kernels.rows import Batch
from ecppo.networks.base import Network
from ecppo.networks.torso import Torso


class Params(NamedTuple):
    """The optimiser trains these parameters."""

    actor: Any
    distribution: Any
    critic: Any
    torso: Any = None
    extra: Any = None
    """An extra loss's weights are here only during training, since a policy needs none."""


class Weights(NamedTuple):
    params: Params
    critic_state: Any
    observation_moments: Moments | None
    value_unit: jax.Array | None = None
    """This is the unit of `rewards.py`, or None if the critic learns unscaled rewards."""

    def _stored_as(self) -> dict[str, Any]:
        others = self._asdict()
        return others.pop("params")._asdict() | others


class Values(NamedTuple):
    trained: jax.Array
    """These are the heads [..., H] without their frozen offsets."""
    heads: jax.Array
    draws: jax.Array | None

    @property
    def samples(self) -> jax.Array:
        """Return the draws [..., K], or else the heads."""
        return self.heads if self.draws is None else self.draws


@dataclass(frozen=True, kw_only=True)
class Model(ABC):
    """A model's networks read the torso's features, or else the observation itself."""

    spaces: Spaces
    torso: Torso | None
    value_network: Network
    critic: Critic
    normalize_observations: bool
    keep_sparse: bool = False
    scale_values: bool = False

    @property
    def features(self) -> int:
        return self.spaces.features if self.torso is None else self.torso.outputs

    @property
    def memory_size(self) -> int:
        return 0 if self.torso is None else self.torso.memory_size

    def init(self, key: jax.Array) -> Weights:
        critic_params, critic_state = self.critic.init(self.value_network, jax.random.split(key)[1])
        torso = None if self.torso is None else self.torso.init(jax.random.fold_in(key, 2**31))
        params = Params(None, self.spaces.actions.init(), critic_params, torso)
        unit = jnp.float32(0) if self.scale_values else None
        return Weights(params, critic_state, self.first_moments(), unit)

    def first_moments(self) -> Moments | None:
        if not self.normalize_observations:
            return None
        return Moments.start((self.spaces.features,), spare_binary=self.keep_sparse)

    def initial_memory(self, count: int) -> jax.Array | None:
        return jnp.zeros((count, self.memory_size), jnp.float32) if self.memory_size else None

    def apply_torso(
        self, params: Params, memory: Any, inputs: jax.Array, *, native: bool = False
    ) -> tuple[jax.Array, Any]:
        """Return the features of standardised observations, and the memory after them."""
        if self.torso is None:
            return inputs, None
        return self.torso.step(params.torso, memory, inputs, native=native)

    @abstractmethod
    def policy_outputs(self, weights: Weights, batch: Batch, mask: jax.Array | None) -> jax.Array:
        """Return the logits or means of the action distribution."""

    @abstractmethod
    def acting_network(self, weights: Weights) -> tuple[Network, Any] | None:
        """Return the network and parameters behind `policy_outputs`, if there is only one."""

    @abstractmethod
    def values(self, weights: Weights, batch: Batch) -> Values:
        """Evaluate the critic."""


@dataclass(frozen=True, kw_only=True)
class ActorCritic(Model):
    actor: Network

    def init(self, key: jax.Array) -> Weights:
        weights, actor = super().init(key), self.actor.init(jax.random.split(key)[0], 1)
        return weights._replace(params=weights.params._replace(actor=actor))

    def policy_outputs(self, weights: Weights, batch: Batch, mask: jax.Array | None) -> jax.Array:
        return masked(self.actor.apply(weights.params.actor, batch)[0], mask)

    def acting_network(self, weights: Weights) -> tuple[Network, Any]:
        return self.actor, weights.params.actor

    def values(self, weights: Weights, batch: Batch) -> Values:
        network, params, state = self.value_network, weights.params.critic, weights.critic_state
        trained = self.critic.heads(network, params, batch)
        heads = trained + self.critic.offsets(network, state, batch)
        draws = self.critic.draws(network, params, state, batch)
        return jax.tree.map(jnp.transpose, Values(trained, heads, draws))


def masked(outputs: jax.Array, mask: jax.Array | None) -> jax.Array:
    return outputs if mask is None else jnp.where(mask, outputs, -jnp.inf)


def observe(
    moments: Moments | None, observations: jax.Array, counted: jax.Array | None = None
) -> Moments | None:
    return None if moments is None else moments.add(observations, counted)


def standardise(moments: Moments | None, observations: jax.Array) -> jax.Array:
    return observations if moments is None else moments.standardise(observations)


def as_affine(moments: Moments | None, features: int) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Return the shift, scale and limit that `standardise` applies."""
    ones = jnp.ones(features, jnp.float32)
    return (0 * ones, ones, jnp.inf * ones) if moments is None else moments.as_affine()
