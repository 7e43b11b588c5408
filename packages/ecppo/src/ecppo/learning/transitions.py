"""A source of experience, such as the environment, hands transitions to an agent."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ecppo.envs.base import Environment
from ecppo.learning.episodes import Returns
from ecppo.learning.state import Metrics, State


class Moment(NamedTuple):
    """This is one step of N environments, before its actions are chosen."""

    observations: Any
    """They are flat and raw, [N, features]."""
    mask: Any
    """It says which actions are allowed, as bool [N, actions.size], or is None."""
    is_first: Any
    """It says where an episode starts, as bool [N]."""
    key: Any
    time: Any
    """It counts the steps of this rollout so far."""
    budget: Any
    """It is the number of updates in the run."""


class Transitions(NamedTuple):
    """These are T steps of N environments.

    Arrays are [T, N, ...], and observations are flat and raw.
    """

    observations: Any
    masks: Any
    actions: Any
    """They are as the environment took them."""
    rewards: Any
    terminated: Any
    truncated: Any
    next_observations: Any
    """They are from before any reset."""
    next_masks: Any
    """They allow nothing where they are unknown, as at some time limits."""
    idle: Any
    """It marks the steps that only reset their environment and are no transitions, or is None."""
    extras: Any
    """They are what `explore` kept of each step."""


class Ongoing(NamedTuple):
    """This is the `State.episodes` of an agent that leaves its rollouts to `Agent.update`."""

    carry: Any
    mask: Any
    is_first: jax.Array
    returns: Returns


def step_key(state: State, time: Any) -> jax.Array:
    return jax.random.fold_in(jax.random.split(state.key, 4)[2], time)


def roll_out(
    agent: Any, env: Environment, state: State, budget: jax.Array
) -> tuple[State, Transitions, Metrics]:
    """Let `agent.explore` play one rollout."""

    def advance(now: tuple[Any, jax.Array, Ongoing], time: jax.Array) -> Any:
        env_state, seen, (carry, mask, is_first, returns) = now
        own_key, env_key = jax.random.split(step_key(state, time))
        moment = Moment(seen, mask, is_first, own_key, time, budget)
        actions, extras, carry = agent.explore(state, carry, moment)
        env_state, step = env.step(jax.random.split(env_key, len(seen)), env_state, actions)
        returns, outcome = returns.add(step)
        ends = step.terminated, step.truncated
        following = step.final_observation, step.final_mask
        record = Transitions(seen, mask, actions, step.reward, *ends, *following, step.idle, extras)
        is_first = ends[0] | ends[1] | (False if step.idle is None else step.idle)
        episodes = Ongoing(carry, step.mask, is_first, returns)
        return (env_state, step.observation, episodes), (record, outcome)

    episodes = state.episodes._replace(carry=agent.begin_rollout(state, state.episodes.carry))
    times = jnp.arange(agent.config.rollout_steps, dtype=jnp.int32)
    (env_state, seen, episodes), (transitions, outcomes) = jax.lax.scan(
        advance, (state.env, state.observations, episodes), times
    )
    state = state._replace(env=env_state, observations=seen, episodes=episodes)
    return state, transitions, outcomes.metrics()
