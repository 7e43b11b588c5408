"""Craftax and Craftax-Classic."""

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any

import jax
from craftax.craftax_env import make_craftax_env_from_name

from ecppo.envs.base import EnvOptions
from ecppo.envs.check import replace_params
from ecppo.envs.jax_env import JaxEnvironment, Transition
from ecppo.envs.names import require_known

_NAMES = [
    f"Craftax-{game}{view}-v1" for game in ("", "Classic-") for view in ("Symbolic", "Pixels")
]


def factory(name: str) -> Callable[..., Any]:
    """Return a factory of the environment `name`."""
    require_known("craftax", name, _NAMES)

    def construct() -> Any:
        with contextlib.redirect_stdout(sys.stderr):  # It reports on its textures.
            return make_craftax_env_from_name(name, auto_reset=False)

    return construct


class Adapter(JaxEnvironment):
    costly_reset = True

    def __init__(self, env: Any, params: Any, options: EnvOptions) -> None:
        super().__init__(options)
        self.env, self.params = env, replace_params(params, options.params)
        actions = env.action_space(self.params)
        self.spaces = options.describe(self.first_observation(), None, actions)

    def begin(self, key: jax.Array) -> tuple[Any, Any]:
        observation, state = self.env.reset(key, self.params)
        return state, observation

    def advance(self, key: jax.Array, state: Any, action: jax.Array) -> Transition:
        observation, state, reward, done, info = self.env.step_env(key, state, action, self.params)
        # `done` covers the time limit too. An end is real if it would also come at time 0.
        terminated = self.env.is_terminal(state.replace(timestep=0), self.params)
        return Transition(state, observation, reward, terminated, done & ~terminated, info)

    def draw(self, state: Any) -> Any:
        return self._renderer(state)

    @functools.cached_property
    def _renderer(self) -> Callable[[Any], Any]:
        game = "craftax_classic" if "Classic" in self.env.name else "craftax"
        renderer = importlib.import_module(f"craftax.{game}.renderer")
        with contextlib.redirect_stdout(sys.stderr):
            return jax.jit(renderer.make_craftax_pixel_renderer(renderer.BLOCK_PIXEL_SIZE_IMG))
