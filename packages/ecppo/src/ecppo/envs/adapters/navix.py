"""Navix: MiniGrid in JAX."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import navix
import numpy as np
from navix import observations

from ecppo.core.distributions import Categorical
from ecppo.envs.base import EnvOptions
from ecppo.envs.jax_env import JaxEnvironment, Transition, raw_key
from ecppo.envs.names import require_known
from ecppo.errors import UsageError, suggest

_VIEWS = [
    kind + side for kind in ("symbolic", "categorical", "rgb") for side in ("", "_first_person")
]


def factory(name: str) -> Callable[..., Any]:
    """Return a factory of the environment `name`. Its `observation_fn` may be given by name."""
    require_known("navix", name, navix.registry())

    def construct(**args: Any) -> Any:
        if isinstance(view := args.get("observation_fn"), str):
            if view not in _VIEWS:
                raise UsageError(f"Navix has no observation_fn {view!r}. {suggest(view, _VIEWS)}")
            args["observation_fn"] = getattr(observations, view)
        return navix.make(name, **args)

    return construct


class Adapter(JaxEnvironment):
    def __init__(self, env: Any, params: Any, options: EnvOptions) -> None:
        super().__init__(options)
        options.refuse_params("a Navix")
        self.env = env
        # Symbolic views are bytes too, but they are integer grids, not images.
        is_picture = env.observation_fn in (observations.rgb, observations.rgb_first_person)
        options = dataclasses.replace(options, keep_bytes=options.keep_bytes and is_picture)
        actions = Categorical(len(env.action_set))
        self.spaces = options.describe(self.first_observation(), None, actions)

    def begin(self, key: jax.Array) -> tuple[Any, Any]:
        timestep = self.env.reset(raw_key(key))
        return timestep, timestep.observation

    def advance(self, key: jax.Array, state: Any, action: jax.Array) -> Transition:
        # No finished episode is ever stepped. Saying so with a constant removes Navix's own reset.
        new = self.env.step(state.replace(step_type=np.int32(0)), action)
        ends = new.is_termination(), new.is_truncation()
        return Transition(new, new.observation, new.reward, *ends, new.info)

    def draw(self, state: Any) -> Any:
        return observations.rgb(state.state)
