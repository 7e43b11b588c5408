"""gymnax, and users' environments in its style."""

import copy
import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.envs.base import EnvOptions
from ecppo.envs.copying import layers_of, shallow_copy
from ecppo.envs.jax_env import JaxEnvironment, Transition

_barrier = jax.lax.optimization_barrier
_FINAL_MASK = "final_action_mask"


def factory(name: str) -> Callable[..., Any]:
    """Return a factory of the environment that gymnax registers as `name`."""
    # Imported here, since gymnax is slow to import and brings in matplotlib.
    import gymnax

    if name != "MNISTBandit-bsuite":
        return functools.partial(gymnax.make, name)
    from ecppo.envs.mnist import MNISTBandit

    return MNISTBandit


def _has_stock_step(env: Any) -> bool:
    step = inspect.getattr_static(env, "step", None)  # Not one that a wrapper passes through.
    return getattr(step, "__module__", None) == "gymnax.environments.environment"


def _step_with_barriers(env: Any, shapes: Any) -> Callable[..., Any]:
    """Return an `env.step` that chooses cheaply between the next observation and a reset's.

    XLA would repeat the game's rules for each pixel, and vectorise over the channels alone.
    """

    def flat(observation: Any) -> Any:
        # On both sides: a loop that the reshape is fused into runs several times slower.
        return _barrier(jax.tree.map(jnp.ravel, _barrier(observation)))

    def shaped(observation: Any) -> Any:
        return jax.tree.map(lambda part, like: part.reshape(like.shape), observation, shapes)

    def step_env(*arguments: Any) -> Any:
        observation, state, reward, terminated, info = env.step_env(*arguments)
        return flat(observation), state, reward, _barrier(terminated), info

    def reset_env(*arguments: Any) -> Any:
        observation, state = env.reset_env(*arguments)
        return flat(observation), state

    def step(*arguments: Any) -> Any:
        # Not jitted: a twin that equals `env` would share its cache of traces.
        observation, *middle, info = inspect.unwrap(type(env).step)(twin, *arguments)
        final = shaped(info["final_observation"])
        return shaped(observation), *middle, info | {"final_observation": final}

    twin = copy.copy(env)
    vars(twin).update(step_env=step_env, reset_env=reset_env)  # Also if it is a frozen dataclass.
    return step


def _without_resets(env: Any) -> Any:
    """Return a copy of `env` that keeps an episode's last state, or None if its step is its own."""
    outer = shallow_copy(env)
    core = next((layer for layer in layers_of(outer) if _has_stock_step(layer)), None)
    if core is None or any(core is layer for layer in layers_of(env)):
        return None
    stock, twin = inspect.unwrap(type(core).step), copy.copy(core)

    def step(*arguments: Any, **named: Any) -> Any:
        reached = []

        def step_env(*arguments: Any) -> Any:
            reached.append(core.step_env(*arguments))
            return reached[0]

        vars(twin).update(step_env=step_env, reset_env=lambda *_: reached[0][:2])
        return stock(twin, *arguments, **named)

    vars(core)["step"] = step
    return outer


class Gymnax(JaxEnvironment):
    resets_itself = True

    def __init__(self, env: Any, params: Any, options: EnvOptions, shapes: Any) -> None:
        """`shapes` are those of one observation."""
        super().__init__(options)
        self.env, self.params = env, params
        try:
            space = env.observation_space(params) if hasattr(env, "observation_space") else None
        except NotImplementedError:
            space = None
        self.spaces = options.describe(shapes, space, env.action_space(params))
        self._shapes = shapes

    def begin(self, key: jax.Array) -> tuple[Any, Any]:
        observation, state = self.env.reset(key, self.params)
        return state, observation

    def advance(self, key: jax.Array, state: Any, action: jax.Array) -> Transition:
        is_quick = self.wants_barriers and _has_stock_step(self.env)
        step = _step_with_barriers(self.env, self._shapes) if is_quick else self.env.step
        observation, following, reward, *flags, info = step(key, state, action, self.params)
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
        moved = Transition(following, observation, reward, terminated, truncated, info, final)
        if not self.spaces.masked:
            return moved
        return moved._replace(final_mask=self._final_mask(key, state, action, moved))

    def _final_mask(self, key: jax.Array, before: Any, action: jax.Array, moved: Transition) -> Any:
        """Return the mask from before the step's own reset, or None if nothing shows it."""
        if (mask := self.spaces.mask_of(moved.final_observation)) is not None:
            return mask
        if _FINAL_MASK in moved.info:
            return moved.info[_FINAL_MASK]
        if (endless := _without_resets(self.env)) is None:
            return None
        # The compiler merges the two steps, and drops this one unless the agent reads the mask.
        state = endless.step(key, before, action, self.params)[1]
        return self.allowed(state, moved.final_observation)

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
