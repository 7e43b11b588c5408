"""Plays whole episodes, without a bias towards short ones."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.agents.base import Agent
from ecppo.envs.base import Environment, Step
from ecppo.errors import UsageError

MAX_EPISODES = 100_000
MAX_EPISODE_STEPS = 100_000


class EndlessEpisodeError(UsageError):
    def __str__(self) -> str:
        return (
            f"an evaluation episode had not ended after {MAX_EPISODE_STEPS:,} steps; give the "
            "environment a time limit."
        )


class Played(NamedTuple):
    """An entry for each episode. The last three stay 0 unless values are checked."""

    returns: Any
    discounted: Any
    """Where a time limit bootstraps, the critic's value stands for what was cut off."""
    values: Any
    """What the critic expected at the start, in the reward's units."""
    uncertainties: Any


class Play(NamedTuple):
    """The state of a batch of environments and of the policy, between two steps."""

    env: Any
    observations: jax.Array
    mask: Any
    memory: Any
    key: jax.Array


def begin(env: Environment, agent: Agent, num_envs: int, key: jax.Array) -> Play:
    key, reset_key = jax.random.split(key)
    return Play(
        *env.reset(jax.random.split(reset_key, num_envs)), agent.initial_memory(num_envs), key
    )


def advance(
    env: Environment, agent: Agent, greedy: bool, weights: Any, play: Play
) -> tuple[Play, Step, Any, jax.Array]:
    """Step each environment. Also return the memory from before it was cleared, and the actions."""
    key, action_key, step_key = jax.random.split(play.key, 3)
    actions, memory = agent.act(
        weights, play.memory, play.observations, play.mask, None if greedy else action_key
    )
    state, step = env.step(jax.random.split(step_key, len(actions)), play.env, actions)
    restarts = step.terminated | step.truncated | (False if step.idle is None else step.idle)
    clear = functools.partial(jax.vmap(jnp.where), restarts)
    cleared = jax.tree.map(clear, agent.initial_memory(len(restarts)), memory)
    return Play(state, step.observation, step.mask, cleared, key), step, memory, actions


def evaluation_key(seed: int, stream: int = 0) -> jax.Array:
    """Return a key that training with the same seed never uses."""
    return jax.random.fold_in(jax.random.key(seed), 2**31 + stream)


def check_episodes(episodes: int) -> None:
    if not 1 <= episodes <= MAX_EPISODES:
        raise UsageError(f"episodes must be from 1 to {MAX_EPISODES:,}, not {episodes}.")


class Evaluator:
    """Every environment plays a fixed number of episodes to their end.

    Taking the first episodes to finish instead would favour short ones.
    """

    def __init__(
        self,
        env: Environment,
        agent: Agent,
        episodes: int,
        num_envs: int,
        *,
        greedy: bool,
        check_values: bool = False,
    ) -> None:
        check_episodes(episodes)
        if num_envs < 1:
            raise UsageError(f"num_envs must be above 0, not {num_envs}.")
        self.env = env
        num_envs = env.fixed_size or min(num_envs, episodes)
        self._quotas = np.bincount(np.arange(episodes) % num_envs, minlength=num_envs)
        self._play = jax.jit(_EpisodeLoop(env, agent, self._quotas, greedy, check_values).play)

    def play(self, weights: Any, seed: int, stream: int = 0) -> Played:
        state, tables, unfinished = jax.block_until_ready(
            self._play(weights, evaluation_key(seed, stream))
        )
        self.env.close(state)
        self.env.raise_pending()
        if unfinished:
            raise EndlessEpisodeError
        wanted = np.arange(self._quotas.max()) < self._quotas[:, None]
        return Played(*(np.asarray(table)[wanted] for table in tables))


class _Progress(NamedTuple):
    play: Play
    tables: Played
    """The results so far, each [envs, episodes]."""
    finished: jax.Array
    ages: jax.Array
    first_life: jax.Array
    """Whether no life is lost yet. The first value predicts only the rewards until then."""


@dataclass(frozen=True, eq=False)
class _EpisodeLoop:
    env: Environment
    agent: Agent
    quotas: np.ndarray
    greedy: bool
    check_values: bool

    def play(self, weights: Any, key: jax.Array) -> tuple[Any, Played, jax.Array]:
        def playing(now: _Progress) -> jax.Array:
            return (now.finished < self.quotas).any() & (now.ages.max() < MAX_EPISODE_STEPS)

        table = jnp.zeros((len(self.quotas), self.quotas.max()), jnp.float32)
        zeros = jnp.zeros(len(self.quotas), jnp.int32)
        play = begin(self.env, self.agent, len(self.quotas), key)
        first = _Progress(play, Played(table, table, table, table), zeros, zeros, zeros == 0)
        last = jax.lax.while_loop(playing, functools.partial(self._advance, weights), first)
        return last.play.env, last.tables, (last.finished < self.quotas).any()

    def _advance(self, weights: Any, now: _Progress) -> _Progress:
        play, step, memory, _ = advance(self.env, self.agent, self.greedy, weights, now.play)
        real = jnp.ones_like(step.terminated) if step.idle is None else ~step.idle
        points, done = step.score
        gains = Played(points, 0.0, 0.0, 0.0)
        if self.check_values:
            config, before = self.agent.config, now.play
            starting = real & (now.ages == 0)
            cut_off = step.truncated & ~step.terminated & (config.time_limits == "bootstrap")
            rest, _ = self._values(
                cut_off, weights, memory, step.final_observation, step.final_mask
            )
            # As in training, use the previous value where no action is known to be allowed.
            if step.final_mask is not None:
                last, _ = self._values(
                    cut_off, weights, before.memory, before.observations, before.mask
                )
                rest = jnp.where(jnp.isneginf(rest), last, rest)
            gains = Played(
                points,
                now.first_life * config.gamma**now.ages * (step.reward + config.gamma * rest),
                *self._values(starting, weights, before.memory, before.observations, before.mask),
            )
        cells = jnp.arange(len(self.quotas)), now.finished
        tables = jax.tree.map(lambda t, gain: t.at[cells].add(gain, mode="drop"), now.tables, gains)
        first_life = done | now.first_life & ~step.terminated
        ages = jnp.where(done | (now.finished >= self.quotas), 0, now.ages + real)
        return _Progress(play, tables, now.finished + done, ages, first_life)

    def _values(
        self, wanted: jax.Array, weights: Any, memory: Any, observations: jax.Array, mask: Any
    ) -> jax.Array:
        """Return the values and their uncertainties, [2, envs], with 0 where not `wanted`."""

        def estimate() -> jax.Array:
            mean, draws = self.agent.masked_values(weights, memory, observations, mask)
            both = jnp.stack([mean, draws.std(axis=-1)])
            both *= 1.0 if self.agent.values_are_returns else jnp.nan
            return jnp.where(wanted, both, 0.0).astype(jnp.float32)

        return jax.lax.cond(
            wanted.any(), estimate, lambda: jnp.zeros((2, len(wanted)), jnp.float32)
        )
