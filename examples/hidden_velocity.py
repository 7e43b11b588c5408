"""CartPole with its velocities hidden, which needs a memory. `hidden_velocity:Blind` names it."""

from typing import Any

import gymnax
import jax

import ecppo


class Blind(gymnax.environments.CartPole):
    def get_obs(self, state: Any, params: Any = None, key: Any = None) -> jax.Array:
        return super().get_obs(state)[::2]


if __name__ == "__main__":
    policy = ecppo.train(Blind, agent="ppo", memory="gru", steps=300_000).policy()
    print("return:", ecppo.evaluate(policy).mean)
