"""Brax, without its training wrappers: their reset returns to one fixed first state."""

from collections.abc import Callable
from typing import Any

import brax.envs
import jax
import jax.numpy as jnp
from brax.envs.wrappers import training

from ecppo.core.distributions import Gaussian
from ecppo.envs.base import EnvOptions
from ecppo.envs.jax_env import JaxEnvironment, Transition, raw_key
from ecppo.envs.names import require_known
from ecppo.errors import UsageError, shown, suggest

LIMIT, DEFAULT_LIMIT = "episode_length", 1000


def factory(name: str) -> Callable[..., Any]:
    """Return a factory of the task `name` that takes `episode_length`, like `brax.envs.create`."""
    if known := getattr(brax.envs, "_envs", None):  # Brax has no public list.
        require_known("brax", name, known)

    def construct(episode_length: int = DEFAULT_LIMIT, **args: Any) -> Any:
        return brax.envs.get_environment(name, **args), {LIMIT: episode_length}

    return construct


class Adapter(JaxEnvironment):
    """The state is Brax's, with the episode's age. Brax's tasks have no time limit themselves."""

    def __init__(self, env: Any, params: Any, options: EnvOptions) -> None:
        super().__init__(options)
        _refuse_training_wrappers(env)
        for name in options.params.keys() - {LIMIT}:
            raise UsageError(f"env_params has no field {name!r}. {suggest(name, [LIMIT])}")
        self.env = env
        limit = {LIMIT: DEFAULT_LIMIT, **(params or {}), **options.params}[LIMIT]
        self.params = {LIMIT: limit}
        if not isinstance(limit, int | float) or not 1 <= limit < 2**31:
            raise UsageError(f"{LIMIT} must be a number from 1 to 2^31 - 1, not {shown(limit)}.")
        size = env.action_size
        actions = Gaussian((size,), (-1.0,) * size, (1.0,) * size)
        self.spaces = options.describe(self.first_observation(), None, actions)

    def begin(self, key: jax.Array) -> tuple[Any, Any]:
        state = self.env.reset(raw_key(key))
        return (state, jnp.int32(0)), state.obs

    def advance(self, key: jax.Array, state: Any, action: jax.Array) -> Transition:
        new, age = self.env.step(state[0], action), state[1] + 1
        info = {**new.info, **new.metrics}
        truncated = age >= self.params[LIMIT]
        return Transition((new, age), new.obs, new.reward, new.done, truncated, info)

    def draw(self, state: Any) -> Any:
        return self.env.render([state[0].pipeline_state])[0]


def _refuse_training_wrappers(env: Any) -> None:
    while isinstance(env, brax.envs.Wrapper):
        if type(env).__module__ == training.__name__:
            raise UsageError(
                f"ecppo batches, limits and resets a Brax environment itself, so pass it without "
                f"{type(env).__name__}: use brax.envs.get_environment in place of create."
            )
        env = env.env
