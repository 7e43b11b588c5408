"""Cuts a rollout into minibatches, and gives each one's features.

A minibatch is a vector of numbers: of rows of the rollout or, with a memory, of environments.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from ecppo.agents.ppo.model import Model, Params
from ecppo.agents.ppo.rollout import Rollout
from ecppo.config.settings import Config
from ecppo.kernels.permutation import permutations
from ecppo.kernels.rows import Batch


@dataclass(frozen=True)
class Minibatches:
    config: Config
    model: Model
    rollout: Rollout

    def shuffled(self, key: jax.Array, *, native: bool) -> jax.Array:
        """The minibatches of all epochs, one to a row."""
        config, idle = self.config, self.rollout.steps.idle
        count = config.num_envs if self.model.memory_size else config.batch_size
        orders = permutations(key, config.epochs, count, native=native)
        if idle is not None and not self.model.memory_size:
            orders = jax.vmap(lambda order: order[_without(idle.ravel()[order])])(orders)
        return orders.reshape(config.epochs * config.minibatches, -1)

    def rows(self, minibatch: jax.Array) -> jax.Array:
        """Its rows of the samples."""
        if not self.model.memory_size:
            return minibatch
        firsts = jnp.arange(self.config.rollout_steps)[:, None] * self.config.num_envs
        return self._real(minibatch, (firsts + minibatch).ravel())

    def batch(self, params: Params, minibatch: jax.Array) -> Batch:
        """The features of those rows, as a differentiable function of the torso's weights."""
        torso, steps = self.model.torso, self.rollout.steps
        if torso is None or steps.torso_inputs is None:
            return Batch(self.rollout.store, minibatch)
        if self.rollout.first_memory is None:
            inputs = steps.torso_inputs.reshape(self.config.batch_size, -1)[minibatch]
            return Batch.of(torso.encode(params.torso, inputs))
        features = torso.unroll(
            params.torso,
            self.rollout.first_memory[minibatch],
            steps.torso_inputs[:, minibatch],
            steps.ends[:, minibatch],
        )
        return Batch.of(self._real(minibatch, features.reshape(-1, torso.outputs)))

    def _real(self, environments: jax.Array, by_step: jax.Array) -> jax.Array:
        idle = self.rollout.steps.idle
        return by_step if idle is None else by_step[_without(idle[:, environments].ravel())]


def _without(idle: jax.Array) -> jax.Array:
    """The places that are not idle, and the first of them again so that the size stays."""
    (real,) = jnp.nonzero(~idle, size=len(idle))
    return real[jnp.arange(len(idle)) % jnp.maximum((~idle).sum(), 1)]
