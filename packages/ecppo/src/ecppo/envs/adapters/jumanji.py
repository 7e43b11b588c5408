"""Jumanji. Masks are always on, and a team of agents is trained as one, on the sum of rewards."""

import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jumanji
import numpy as np
from jumanji import wrappers

from ecppo.core.distributions import Categorical, Distribution, Gaussian, MultiCategorical
from ecppo.core.spaces import MASK
from ecppo.envs import figures
from ecppo.envs.base import EnvOptions
from ecppo.envs.copying import shallow_copy
from ecppo.envs.jax_env import JaxEnvironment, Transition, raw_key
from ecppo.envs.names import require_known
from ecppo.errors import UsageError


def factory(name: str) -> Callable[..., Any]:
    """Return a factory of the environment that Jumanji registers as `name`."""
    require_known("jumanji", name, sorted(jumanji.registered_environments()))
    return functools.partial(jumanji.make, name)


class Adapter(JaxEnvironment):
    dead_ends = True  # A trapped snake has no move left, but its episode takes one more step.

    def __init__(self, env: Any, params: Any, options: EnvOptions) -> None:
        super().__init__(options)
        options.refuse_params("a Jumanji")
        self.env = _without_resets(env)
        observation = self.first_observation()
        mask = getattr(observation, MASK, None)
        options = dataclasses.replace(options, action_mask=options.action_mask or mask is not None)
        options = dataclasses.replace(options, keep_bytes=False)  # Its bytes are no pixels.
        actions = _actions(env.action_spec, getattr(mask, "shape", None))
        # No space is given, or counters such as Snake's 4,000 steps would become one-hot.
        self.spaces = options.describe(observation, None, actions)

    def begin(self, key: jax.Array) -> tuple[Any, Any]:
        state, timestep = self.env.reset(raw_key(key))
        return state, timestep.observation

    def advance(self, key: jax.Array, state: Any, action: jax.Array) -> Transition:
        action = action.astype(self.env.action_spec.dtype)
        # Some environments edit the state that they are given, so each step gets its own.
        following, timestep = self.env.step(jax.tree.map(jnp.asarray, state), action)
        terminated = timestep.last() & jnp.all(timestep.discount == 0)
        if getattr(self.env.unwrapped, "time_limit", None) is not None:
            # Most report their time limit with discount 0. An end is real if it also comes under
            # a later limit; the compiler merges nearly all of the two steps.
            longer = shallow_copy(self.env)
            longer.unwrapped.time_limit = longer.unwrapped.time_limit + 1
            terminated &= longer.step(state, action)[1].last()
        truncated, reward = timestep.last() & ~terminated, jnp.sum(timestep.reward)
        info = timestep.extras or {}
        return Transition(following, timestep.observation, reward, terminated, truncated, info)

    def draw(self, state: Any) -> Any:
        with warnings.catch_warnings(action="ignore"):  # Its viewers try to open a window.
            return figures.frame_of(self.env.render(state))


def _without_resets(env: Any) -> Any:
    """Remove any AutoResetWrapper, which hides final observations, from our copy of `env`."""
    if isinstance(env, wrappers.VmapWrapper):
        raise UsageError(
            f"ecppo batches a Jumanji environment itself, so pass it without {type(env).__name__}."
        )
    if isinstance(env, wrappers.AutoResetWrapper):
        return _without_resets(env._env)
    if isinstance(env, wrappers.Wrapper):
        env._env = _without_resets(env._env)
    return env


def _actions(spec: Any, mask_shape: tuple[int, ...] | None) -> Distribution:
    low, high = (np.broadcast_to(end, spec.shape).ravel() for end in (spec.minimum, spec.maximum))
    if jnp.issubdtype(spec.dtype, jnp.floating):
        return Gaussian(spec.shape, tuple(low.tolist()), tuple(high.tolist()))
    sizes, starts = tuple((high - low + 1).tolist()), tuple(low.tolist())
    if spec.shape == ():
        return Categorical(sizes[0], starts[0])
    if mask_shape == sizes and mask_shape != (len(sizes), max(sizes)):
        # The mask bars combinations, such as a board's cells, which separate choices cannot.
        return Categorical(int(np.prod(sizes)), grid=sizes)
    if mask_shape is not None:
        sizes = (mask_shape[-1],) * len(sizes)
    return MultiCategorical(spec.shape, sizes, starts)
