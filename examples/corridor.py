"""Your own gymnax environment, with dict observations. `corridor:Corridor` names it."""

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces

import ecppo


@struct.dataclass
class State(environment.EnvState):
    position: jax.Array
    goal: jax.Array


@struct.dataclass
class Params(environment.EnvParams):
    slip: float = 0.1
    max_steps_in_episode: int = 60


class Corridor(environment.Environment):
    """Walk to the end that the goal names. Each step costs 0.01, and arriving pays 1."""

    def __init__(self, half_length: int = 8) -> None:
        self.half_length = half_length

    @property
    def default_params(self) -> Params:
        return Params()

    def action_space(self, params: Params) -> spaces.Discrete:
        return spaces.Discrete(2)

    def reset_env(self, key: jax.Array, params: Params) -> tuple[dict, State]:
        state = State(time=0, position=jnp.int32(0), goal=jax.random.rademacher(key, (), jnp.int32))
        return self.get_obs(state), state

    def step_env(self, key: jax.Array, state: State, action: jax.Array, params: Params) -> tuple:
        move = jnp.where(jax.random.bernoulli(key, params.slip), 0, 2 * action - 1)
        position = jnp.clip(state.position + move, -self.half_length, self.half_length)
        state = State(time=state.time + 1, position=position, goal=state.goal)
        arrived = position == state.goal * self.half_length
        # Leave the time limit out of `arrived`: gymnax reports it apart, and resets for you.
        return self.get_obs(state), state, arrived - 0.01, arrived, {}

    def get_obs(self, state: State, params: object = None, key: object = None) -> dict:
        return {"position": state.position / self.half_length, "goal": state.goal}


if __name__ == "__main__":
    ecppo.check_env(Corridor())
    result = ecppo.train(Corridor(), steps=100_000)
    print("return:", ecppo.evaluate(result.policy()).mean)
