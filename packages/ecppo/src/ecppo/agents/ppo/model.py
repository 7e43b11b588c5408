"""An agent's networks, and the weights that acting and valuing need."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax

from ecppo.core.moments import Moments
from ecppo.core.spaces import Spaces
from ecppo.critics.base import Critic
from ecppo.kernels.rows import Batch
from ecppo.networks.base import Network


class Params(NamedTuple):
    """What the optimiser trains."""

    actor: Any
    distribution: Any
    critic: Any


class Weights(NamedTuple):
    params: Params
    critic_state: Any
    observation_moments: Moments | None


class Values(NamedTuple):
    trained: jax.Array
    """[H, B]: the heads without their frozen offsets."""
    heads: jax.Array
    draws: jax.Array | None


@dataclass(frozen=True)
class Model:
    spaces: Spaces
    actor: Network
    value_network: Network
    critic: Critic
    normalize_observations: bool

    def init(self, key: jax.Array) -> Weights:
        actor_key, critic_key = jax.random.split(key)
        critic_params, critic_state = self.critic.init(self.value_network, critic_key)
        params = Params(self.actor.init(actor_key, 1), self.spaces.actions.init(), critic_params)
        moments = Moments.start((self.spaces.features,)) if self.normalize_observations else None
        return Weights(params, critic_state, moments)

    def policy_outputs(self, params: Params, batch: Batch) -> jax.Array:
        return self.actor.apply(params.actor, batch)[0]

    def act(self, weights: Weights, observations: jax.Array, noise: jax.Array) -> jax.Array:
        """Actions as the environment takes them, for raw flat observations."""
        batch = Batch.of(standardise(weights.observation_moments, observations))
        outputs, actions = self.policy_outputs(weights.params, batch), self.spaces.actions
        return actions.to_env(actions.sample(weights.params.distribution, outputs, noise))

    def values(self, weights: Weights, batch: Batch) -> Values:
        network, params, state = self.value_network, weights.params.critic, weights.critic_state
        trained = self.critic.heads(network, params, batch)
        heads = trained + self.critic.offsets(network, state, batch)
        return Values(trained, heads, self.critic.draws(network, params, state, batch))


def standardise(moments: Moments | None, observations: jax.Array) -> jax.Array:
    return observations if moments is None else moments.standardise(observations)
