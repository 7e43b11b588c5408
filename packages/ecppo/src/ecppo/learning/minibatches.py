"""Cuts a trajectory into minibatches, and gives each one's features.

A minibatch's order is a vector of numbers: of steps or, if a memory is trained, of copies.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from ecppo.kernels.permutation import permutations
from ecppo.kernels.rows import Batch
from ecppo.learning.settings import OnPolicySettings
from ecppo.learning.trajectory import Trajectory
from ecppo.networks.torso import Torso


@dataclass(frozen=True)
class Minibatches:
    config: OnPolicySettings
    torso: Torso | None
    trajectory: Trajectory
    native: bool
    """Whether the networks run on the kernel."""

    def shuffled(self, key: jax.Array) -> jax.Array:
        """The minibatches of all epochs, one to a row."""
        config, idle = self.config, self.trajectory.idle
        count = config.num_envs if self._memories is not None else config.batch_size
        orders = permutations(key, config.epochs, count, native=self.native)
        if idle is not None and self._memories is None:
            orders = jax.vmap(lambda order: order[_without(idle.ravel()[order])])(orders)
        return orders.reshape(config.epochs * config.minibatches, -1)

    def steps(self, order: jax.Array) -> jax.Array:
        """Its steps, numbered t·N + n."""
        if self._memories is None:
            return order
        firsts = jnp.arange(self.config.rollout_steps)[:, None] * self.config.num_envs
        return self._real(order, (firsts + order).ravel())

    def features(self, params: Any, order: jax.Array) -> Batch:
        """The features of those steps, as a differentiable function of the torso's weights."""
        torso, trajectory, memories, native = (
            self.torso,
            self.trajectory,
            self._memories,
            self.native,
        )
        if torso is None:
            return trajectory.features.acted_on().ravel()[order]
        if memories is None:
            inputs = trajectory.observations.ravel()[order].as_stored()
            return Batch.of(torso.encode(params.torso, inputs, native=native), native=native)
        features = torso.unroll(
            params.torso,
            memories[0, order],
            trajectory.observations[:, order].as_stored(),
            trajectory.ends[:, order],
            native=native,
        )
        return Batch.of(self._real(order, features.reshape(-1, torso.outputs)), native=native)

    @property
    def _memories(self) -> jax.Array | None:
        return None if self.torso is None else self.trajectory.memories

    def _real(self, copies: jax.Array, by_step: jax.Array) -> jax.Array:
        idle = self.trajectory.idle
        return by_step if idle is None else by_step[_without(idle[:, copies].ravel())]


def _without(idle: jax.Array) -> jax.Array:
    """The places that are not idle, and the first of them again so that the size stays."""
    (real,) = jnp.nonzero(~idle, size=len(idle))
    return real[jnp.arange(len(idle)) % jnp.maximum((~idle).sum(), 1)]
