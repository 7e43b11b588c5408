"""Records what a policy or a plain function does in an environment."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping
from typing import Annotated, Any

import jax
import numpy as np
from annotated_types import Le

from ecppo.agents.base import Agent
from ecppo.config.declaration import Count, Whole, convert
from ecppo.core.spaces import Spaces
from ecppo.envs.base import Environment, Step
from ecppo.evaluation.arena import Arena, environment_of_controller
from ecppo.evaluation.controllers import controlled_steps
from ecppo.evaluation.episodes import Play, advance, begin, evaluation_key
from ecppo.logs.log import Log
from ecppo.policies.policy import Policy

MAX_ROWS = 100_000_000
_CHUNK = 256

_Rows = tuple[Any, ...]
"""These are a `Log`'s arrays, with observations that are still flat features."""


def record(
    policy: Any,
    env: Any = None,
    *,
    steps: float,
    greedy: bool = False,
    seed: int = 0,
    env_args: Mapping[str, Any] | None = None,
    env_params: Mapping[str, Any] | None = None,
) -> Log:
    """Log a controller, one episode after another.

    Args:
        policy: A `Policy`, or a function from one observation to an action.
        env: As for `evaluate`.
        steps: The number of rows.
        greedy: Take a policy's most likely action. Such a log leaves little to learn from.
        seed: Fixes the episodes and the actions that a policy samples.
        env_args: As for `evaluate`.
        env_params: As for `evaluate`.

    Returns:
        The log, with the environment's spaces.

    Raises:
        UsageError: If the environment does not fit the policy, or an action is not in its space.

    Example:
        >>> log = record(lambda seen: int(seen[2] + seen[3] > 0), "CartPole-v1", steps=1000)
        >>> log.observations.shape, log.action_space
        ((1000, 4), Discrete(2))
    """
    count, seed = (
        convert("steps", Annotated[Count, Le(MAX_ROWS)], steps),
        convert("seed", Whole, seed),
    )
    if isinstance(policy, Policy):
        arena = Arena(policy, env, env_args, env_params)
        with arena.opened_alone() as made:
            rows = _rows_of_policy(arena.agent, policy._weights, made, count, seed, greedy)
    else:
        with environment_of_controller(policy, env, env_args, env_params) as made:
            played = itertools.islice(controlled_steps(policy, made, seed), count)
            rows = tuple(map(np.stack, zip(*itertools.starmap(_row, played), strict=True)))
    return _as_log(rows, made.spaces)


def _row(observations: Any, actions: Any, step: Step) -> _Rows:
    return (
        observations,
        actions,
        step.reward,
        step.terminated,
        step.truncated,
        step.final_observation,
    )


def _rows_of_policy(
    agent: Agent, weights: Any, env: Environment, count: int, seed: int, greedy: bool
) -> _Rows:
    def one_step(weights: Any, play: Play, _: None) -> tuple[Play, Any]:
        after, step, _, actions = advance(env, agent, greedy, weights, play)
        return after, (_row(play.observations, actions, step), step.idle)

    @jax.jit
    def chunk(weights: Any, play: Play) -> tuple[Play, Any]:
        return jax.lax.scan(functools.partial(one_step, weights), play, length=_CHUNK)

    size = env.fixed_size or 1
    play = jax.jit(functools.partial(begin, env, agent, size))(evaluation_key(seed))
    chunks, real, logged = [], [], 0
    while logged < count:
        play, (rows, idle) = chunk(weights, play)
        chunks.append(jax.device_get(rows))
        env.raise_pending()
        real.append(np.ones((_CHUNK, size), bool) if idle is None else ~np.asarray(idle))
        logged += real[-1].sum()
    env.close(play.env)
    kept = np.concatenate(real)
    kept &= kept.cumsum().reshape(kept.shape) <= count
    arrays = [np.concatenate(parts) for parts in zip(*chunks, strict=True)]
    # A vector's environments follow each other in the log, so each is cut off at its last row.
    arrays[4] |= kept & (kept[::-1].cumsum(axis=0)[::-1] == 1)
    return tuple(array.swapaxes(0, 1)[kept.T] for array in arrays)


def _as_log(rows: _Rows, spaces: Spaces) -> Log:
    seen, actions, rewards, terminated, truncated, following = rows
    truncated[-1] = True
    return Log(
        spaces.to_raw_rows(seen),
        actions.reshape(len(actions), -1),
        rewards.astype(np.float32),
        terminated,
        truncated & ~terminated,
        spaces.to_raw_rows(following),
        dataclasses.replace(spaces, masked=False, bytes_kept=False, byte_parts=[]),
    )
