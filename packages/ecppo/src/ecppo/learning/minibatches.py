"""A trajectory is shuffled into minibatches.

A minibatch's `order` indexes steps or, if a recurrent torso is trained, environments.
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
    """If true, the networks run on the kernel."""

    def shuffled(self, key: jax.Array) -> jax.Array:
        """Return the minibatches of all epochs, one to a row."""
        config, idle = self.config, self.trajectory.idle
        count = config.num_envs if self._memories is not None else config.batch_size
        orders = permutations(key, config.epochs, count, native=self.native)
        if idle is not None and self._memories is None:
            orders = jax.vmap(lambda order: order[_non_idle_indices(idle.ravel()[order])])(orders)
        return orders.reshape(config.epochs * config.minibatches, -1)

    def steps(self, order: jax.Array) -> jax.Array:
        """Return a minibatch's steps, numbered t·N + n."""
        if self._memories is None:
            return order
        firsts = jnp.arange(self.config.rollout_steps)[:, None] * self.config.num_envs
        return self._drop_idle(order, (firsts + order).ravel())

    def features(self, params: Any, order: jax.Array) -> Batch:
        """Return a minibatch's features, which are differentiable in the torso's weights."""
        torso, trajectory, native = self.torso, self.trajectory, self.native
        memories = self._memories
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
        return Batch.of(self._drop_idle(order, features.reshape(-1, torso.outputs)), native=native)

    @property
    def _memories(self) -> jax.Array | None:
        return None if self.torso is None else self.trajectory.memories

    def _drop_idle(self, envs: jax.Array, by_step: jax.Array) -> jax.Array:
        idle = self.trajectory.idle
        return by_step if idle is None else by_step[_non_idle_indices(idle[:, envs].ravel())]


def _non_idle_indices(idle: jax.Array) -> jax.Array:
    """Return the indices that are not idle, repeated to keep the size."""
    (real,) = jnp.nonzero(~idle, size=len(idle))
    return real[jnp.arange(len(idle)) % jnp.maximum((~idle).sum(), 1)]
