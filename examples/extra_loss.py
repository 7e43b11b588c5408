"""An extra loss with weights of its own: a head on the GRU must foresee the next observation.

The task is CartPole without its velocities, so foreseeing makes the memory keep them.
"""

from typing import Any

import jax
import jax.numpy as jnp
from hidden_velocity import Blind

import ecppo


class Foresight(ecppo.ExtraLoss):
    def init(self, sizes: Any, key: jax.Array) -> Any:
        return jnp.zeros((sizes.features, sizes.observation))

    def loss(self, params: Any, minibatch: Any, outputs: Any) -> Any:
        change = minibatch.next_observations.dense() - minibatch.observations.dense()
        error = jnp.mean((outputs.features.dense() @ params - change) ** 2)
        return 5 * error, {"unexplained": error / jnp.mean(change**2)}


if __name__ == "__main__":
    settings = {"agent": "ppo", "memory": "gru", "normalize_observations": True, "steps": 200_000}
    result = ecppo.train(Blind, extra_loss=Foresight, **settings)
    print("unexplained:", result.metrics["extra/unexplained"][0, -1])
    print("return:", result.recent_return())
