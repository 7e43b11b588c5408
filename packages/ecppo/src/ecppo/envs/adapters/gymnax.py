"""gymnax, and users' environments in its style."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ecppo.envs.base import EnvOptions
from ecppo.envs.jax_env import JaxEnvironment, Transition


def factory(name: str) -> Callable[..., Any]:
    """What constructs the environment that gymnax registers as `name`."""
    # Imported here, since gymnax is slow to import and brings in matplotlib.
    import gymnax

    if name != "MNISTBandit-bsuite":
        return functools.partial(gymnax.make, name)
    from ecppo.envs.mnist import MNISTBandit

    return MNISTBandit


class Gymnax(JaxEnvironment):
    resets_itself = True

    def __init__(self, env: Any, params: Any, options: EnvOptions) -> None:
        super().__init__(options)
        self.env, self.params = env, params
        try:
            space = env.observation_space(params) if hasattr(env, "observation_space") else None
        except NotImplementedError:
            space = None
        self.spaces = options.describe(self.first_observation(), space, env.action_space(params))

    def begin(self, key: jax.Array) -> tuple[Any, Any]:
        observation, state = self.env.reset(key, self.params)
        return state, observation

    def advance(self, key: jax.Array, state: Any, action: jax.Array) -> Transition:
        observation, state, reward, *flags, info = self.env.step(key, state, action, self.params)
        if len(flags) == 2:
            (terminated, truncated), final = flags, info["final_observation"]
        elif {"terminated", "truncated", "final_observation"} <= set(info):
            terminated, truncated = info["terminated"], info["truncated"]
            final = info["final_observation"]
        else:
            warnings.warn(
                "The environment's step returns five values, so truncation is unknown and every "
                "episode's end counts as terminal. Return (observation, state, reward, terminated, "
                "truncated, info) to bootstrap at time limits.",
                stacklevel=1,
            )
            terminated, truncated, final = flags[0], False, observation
        return Transition(state, observation, reward, terminated, truncated, info, final)

    def allowed(self, state: Any, observation: Any) -> Any:
        if self.spaces.mask_of(observation) is None and hasattr(self.env, "action_masks"):
            return self.env.action_masks(state, self.params)
        return super().allowed(state, observation)

    def draw(self, state: Any) -> Any:
        from gymnax.visualize import vis_gym

        from ecppo.envs import figures

        name = str(getattr(self.env, "name", ""))
        if hasattr(self.env, "render"):
            return figures.frame_of(self.env.render(state, self.params))
        if name in vis_gym.SUPPORTED_GYM_ENVS:
            return vis_gym.render_gym_frame(name, state, self.params)
        if name.endswith("-MinAtar"):
            return figures.frame_of_channels(np.asarray(self.env.get_obs(state)))
        return None
