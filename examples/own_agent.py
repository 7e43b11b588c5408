"""An agent with a setting of its own, which learns from transitions wherever they come from.

It is Q-learning with a linear function, so on a discrete observation it is tabular Q-learning.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

import ecppo


class LinearQ(ecppo.Agent):
    @dataclasses.dataclass(frozen=True)
    class Settings(ecppo.Config):
        step_size: float = ecppo.setting(1.0, "The size of a gradient step.", role="traced")
        epsilon: float = 0.2
        rollout_steps: int = 8

    config: Settings

    def init_weights(self, key: jax.Array) -> jax.Array:
        return jnp.zeros((self.spaces.features, self.spaces.actions.size))

    def act(self, weights: Any, memory: Any, observations: Any, mask: Any, key: Any) -> Any:
        actions = jnp.argmax(observations @ weights, axis=-1)
        if key is not None:
            chance, pick = jax.random.uniform(key, (2, len(actions)))
            random = jnp.int32(pick * self.spaces.actions.size)
            actions = jnp.where(chance < self.config.epsilon, random, actions)
        return actions, memory

    def values(self, weights: Any, memory: Any, observations: Any) -> Any:
        best = (observations @ weights).max(axis=-1)
        return best, best[:, None]

    def learn(self, state: ecppo.State, transitions: ecppo.Transitions, budget: Any) -> Any:
        following = (transitions.next_observations @ state.weights).max(axis=-1)
        targets = transitions.rewards + self.config.gamma * following * ~transitions.terminated

        def loss(weights: jax.Array) -> jax.Array:
            values = transitions.observations @ weights
            taken = jnp.take_along_axis(values, transitions.actions[..., None], axis=-1)[..., 0]
            return 0.5 * jnp.mean((taken - targets) ** 2)

        error, gradient = jax.value_and_grad(loss)(state.weights)
        state = state._replace(
            weights=state.weights - self.config.step_size * gradient,
            key=jax.random.split(state.key)[0],
            update=state.update + 1,
        )
        return state, {"loss": error}


if __name__ == "__main__":
    result = ecppo.train("gymnasium:CliffWalking-v1", agent=LinearQ, step_size=2.0, steps=300_000)
    print("return:", ecppo.evaluate(result.policy(), greedy=True, episodes=1).mean)
