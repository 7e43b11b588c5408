"""Plays a controller: a plain function from one observation to an action."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from ecppo.core.distributions import Categorical, Distribution, Gaussian
from ecppo.core.spaces import Spaces
from ecppo.envs.base import Environment, EnvOptions, Step
from ecppo.errors import UsageError, shown
from ecppo.evaluation.episodes import MAX_EPISODE_STEPS, EndlessEpisodeError, evaluation_key
from ecppo.plugins import blame

# One instance plays one episode after another, so a controller may keep a state of its own.
ONE_INSTANCE = EnvOptions(num_envs=1, instances=1, keep_bytes=True, byte_parts=False)


def controlled_steps(
    controller: Callable[[Any], Any], env: Environment, seed: int
) -> Iterator[tuple[np.ndarray, np.ndarray, Step]]:
    """Yield each flat observation, the controller's action and the step that followed."""

    @jax.jit
    def advance(key: jax.Array, state: Any, actions: jax.Array) -> tuple[jax.Array, Any, Step]:
        keys = jax.random.split(key)
        return keys[0], *env.step(keys[1:], state, actions)

    keys = jax.random.split(evaluation_key(seed))
    key, (state, observations, _) = keys[0], jax.jit(env.reset)(keys[1:])
    while True:
        env.raise_pending()
        observation = np.asarray(observations)[0]
        with blame("the controller"):
            chosen = controller(raw_observation(env.spaces, observation))
        action = _checked_action(env.spaces.actions, chosen)
        key, state, step = advance(key, state, action[None])
        observations, step = step.observation, jax.tree.map(lambda x: np.asarray(x)[0], step)
        env.raise_pending()
        if not step.idle:
            yield observation, action, step


def episode_returns(
    controller: Callable[[Any], Any], env: Environment, seed: int, episodes: int
) -> np.ndarray:
    returns, total, age = [], 0.0, 0
    for _, _, step in controlled_steps(controller, env, seed):
        total, age = total + float(step.score.points), age + 1
        if step.score.over:
            returns.append(total)
            total, age = 0.0, 0
        if len(returns) == episodes:
            break
        if age >= MAX_EPISODE_STEPS:
            raise EndlessEpisodeError
    return np.array(returns, np.float32)


def raw_observation(spaces: Spaces, features: np.ndarray) -> Any:
    """Invert `Spaces.flatten` for one observation. Parts numbered from 0 make a tuple."""
    parts = spaces.parts_by_path(spaces.from_raw_rows(spaces.to_raw_rows(features)), "observation")
    parts |= {path: parts[path].astype(int) for path in spaces.integer_ranges()}
    return _with_tuples(spaces.nest({path: part[()] for path, part in parts.items()}))


def _with_tuples(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    numbers = list(map(str, range(len(node))))
    if node.keys() == set(numbers):
        return tuple(_with_tuples(node[number]) for number in numbers)
    return {name: _with_tuples(part) for name, part in node.items()}


def _checked_action(actions: Distribution, chosen: Any) -> np.ndarray:
    """Clip a continuous action to its bounds, as a policy's is, and refuse any other misfit."""
    try:
        action = np.asarray(chosen, np.float64).reshape(actions.shape)
    except (TypeError, ValueError):
        action = np.array(np.nan)
    if isinstance(actions, Gaussian):
        if not np.isnan(action).any():
            low, high = actions.bounds("float32")
            return action.ravel().astype(np.float32).clip(low, high).reshape(actions.shape)
    else:
        first, sizes = (
            (actions.start, actions.grid or actions.size)
            if isinstance(actions, Categorical)
            else (actions.starts, actions.sizes)
        )
        choices = action.ravel() - first
        if ((choices >= 0) & (choices < sizes) & (choices == np.floor(choices))).all():
            return action.astype(np.int32)
    raise UsageError(
        f"the controller returned {shown(chosen)}, which is not in the action space. It must "
        f"return one action, of shape {list(actions.shape)}."
    )
