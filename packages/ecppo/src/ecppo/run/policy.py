"""A trained agent, ready to act and to value observations."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.agents.assembly import Parts, build_model
from ecppo.agents.ppo.model import Model, Weights, standardise
from ecppo.config.settings import Config
from ecppo.core.spaces import Spaces
from ecppo.kernels.rows import Batch


class Value(NamedTuple):
    mean: jax.Array
    """The mean over the critic's heads."""
    uncertainty: jax.Array
    """The standard deviation over the critic's draws; 0 for PPO's single network."""


class Policy:
    """One seed's actor and critic. Get one from `ecppo.load` or `Result.policy`.

    Observations are as the environment gives them, with any leading axes. Both methods work under
    `jit` and `vmap`. Normalisation uses the statistics of the moment the policy was taken.
    """

    def __init__(self, config: Config, parts: Parts, spaces: Spaces, weights: Weights) -> None:
        self.config = config
        self._parts, self._weights = parts, jax.device_put(weights)
        self._model = build_model(config, parts, spaces)
        self._act = jax.jit(functools.partial(_act, self._model))
        self._value = jax.jit(functools.partial(_value, self._model))

    def act(self, observation: Any, key: jax.Array | None = None) -> Any:
        """An action sampled with `key`, or the most likely one if there is no key.

        Outside JAX's transformations it is a NumPy value, since Gymnasium refuses JAX's arrays.
        """
        action = self._act(self._weights, self._model.spaces.flatten(observation), key)
        return action if isinstance(action, jax.core.Tracer) else np.array(action)[()]

    def value(self, observation: Any) -> Value:
        """The value and its uncertainty, in normalised units if rewards were normalised."""
        return self._value(self._weights, self._model.spaces.flatten(observation))


def _act(model: Model, weights: Weights, features: jax.Array, key: jax.Array | None) -> jax.Array:
    rows, distribution = features.reshape(-1, features.shape[-1]), model.spaces.actions
    if key is None:
        noise = jnp.zeros((len(rows), distribution.size), jnp.float32)
    else:
        noise = distribution.noise(key, (len(rows),))
    actions = model.act(weights, rows, noise)
    return actions.reshape((*features.shape[:-1], *actions.shape[1:]))


def _value(model: Model, weights: Weights, features: jax.Array) -> Value:
    rows = standardise(weights.observation_moments, features.reshape(-1, features.shape[-1]))
    _, heads, draws = model.values(weights, Batch.of(rows))
    spread = (heads if draws is None else draws).std(axis=0)
    return Value(
        heads.mean(axis=0).reshape(features.shape[:-1]), spread.reshape(features.shape[:-1])
    )
