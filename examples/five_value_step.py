"""An environment of the older kind, whose step returns `done`. It trains, with a warning."""

import jax
import jax.numpy as jnp
from gymnax.environments import spaces

import ecppo


class GuessTheSign:
    def action_space(self, params: None) -> spaces.Discrete:
        return spaces.Discrete(2)

    def reset(self, key: jax.Array, params: None) -> tuple[jax.Array, jax.Array]:
        number = jax.random.normal(key)
        return number, number

    def step(self, key: jax.Array, number: jax.Array, action: jax.Array, params: None) -> tuple:
        reward = jnp.float32(action == (number > 0))
        return *self.reset(key, params), reward, True, {}


if __name__ == "__main__":
    result = ecppo.train(GuessTheSign(), agent="ppo", steps=100_000)
    print("return:", result.recent_return())
