"""gymnax-style environments."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp

from ecppo.envs.base import Environment, EnvOptions, Step


class JaxEnvironment(Environment):
    def __init__(self, env: Any, params: Any, options: EnvOptions) -> None:
        self.env, self.params = env, params
        observation, _ = jax.eval_shape(lambda: env.reset(jax.random.key(0), params))
        has_space = hasattr(env, "observation_space")
        try:
            observation_space = env.observation_space(params) if has_space else None
        except NotImplementedError:
            observation_space = None
        self.spaces = options.describe(observation, observation_space, env.action_space(params))

    def reset(self, keys: jax.Array) -> tuple[Any, jax.Array, None]:
        observations, state = jax.vmap(lambda key: self.env.reset(key, self.params))(keys)
        return state, self.spaces.flatten(observations), None

    def step(self, keys: jax.Array, state: Any, actions: jax.Array) -> tuple[Any, Step]:
        return jax.vmap(self._step_one)(keys, state, actions)

    def _step_one(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, Step]:
        observation, state, reward, *flags, info = self.env.step(key, state, action, self.params)
        if len(flags) == 2:
            terminated, truncated = flags
        elif {"terminated", "truncated", "final_observation"} <= set(info):
            terminated, truncated = info["terminated"], info["truncated"]
        else:
            warnings.warn(
                "The environment's step returns five values, so truncation is unknown and every "
                "episode's end counts as terminal. Return (observation, state, reward, terminated, "
                "truncated, info) to bootstrap at time limits.",
                stacklevel=1,
            )
            terminated, truncated, info = flags[0], False, {"final_observation": observation}
        return state, Step(
            self.spaces.flatten(observation),
            jnp.asarray(reward, jnp.float32).reshape(()),
            jnp.asarray(terminated, bool).reshape(()),
            jnp.asarray(truncated, bool).reshape(()),
            self.spaces.flatten(info["final_observation"]),
            None,
            None,
            {},
        )
