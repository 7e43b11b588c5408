"""Collects one update's experience."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ecppo.agents.base import State
from ecppo.agents.episodes import Outcome, Returns
from ecppo.agents.optimism.visits import cells_of
from ecppo.agents.ppo.model import Model, Params, standardise
from ecppo.config.settings import Config
from ecppo.core.moments import Moments
from ecppo.envs.base import Environment, Step
from ecppo.kernels.rows import Batch, Rows, create_store


class Episodes(NamedTuple):
    """What PPO knows of each copy's unfinished episode."""

    mask: jax.Array | None
    memory: jax.Array | None
    """From before the latest observation, which the next rollout reads with newer weights."""
    returns: Returns
    discounted_returns: jax.Array
    return_moments: Moments

    def stored_as(self) -> dict[str, Any]:
        return {
            "mask": self.mask,
            "memory": self.memory,
            "returns": self.returns,
            "discounted_returns": self.discounted_returns,
            "return_moments": self.return_moments,
        }


class Steps(NamedTuple):
    """T steps of N environments; arrays are [T, N, ...]."""

    outputs: jax.Array
    actions: jax.Array
    masks: jax.Array | None
    rewards: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    idle: jax.Array | None
    """Steps that only reset their copy, and are no transitions."""
    torso_inputs: jax.Array | None
    outcomes: Outcome
    discounted_returns: jax.Array | None = None
    """Of each episode up to this step, if rewards or values are scaled by them."""
    cells: jax.Array | None = None
    """A hash of the observation after each step, for optimism."""

    @property
    def ends(self) -> jax.Array:
        return _ends(self)

    @property
    def real(self) -> jax.Array:
        """The steps that are transitions."""
        return jnp.ones_like(self.terminated) if self.idle is None else ~self.idle


class Rollout(NamedTuple):
    """Row t·N + n of `store` holds the features that environment n had before step t, for t ≤ T.

    If time limits bootstrap, the T·N rows after those are the truncated steps' final features.
    """

    store: Rows
    steps: Steps
    first_memory: jax.Array | None


class _Carry(NamedTuple):
    env: Any
    observations: jax.Array
    episodes: Episodes
    moments: Moments | None
    applied: Moments | None
    """The moments that `observations` were standardised by."""
    store: Rows
    outputs: jax.Array
    memory: jax.Array | None
    """From after `observations`."""


def store_capacity(config: Config) -> int:
    finals = config.batch_size if config.time_limits == "bootstrap" else 0
    return config.batch_size + config.num_envs + finals


def every_row(config: Config, rollout: Rollout) -> Batch:
    return Batch(rollout.store, jnp.arange(store_capacity(config), dtype=jnp.int32))


def start_episodes(model: Model, count: int, mask: jax.Array | None) -> Episodes:
    zeros = jnp.zeros(count, jnp.float32)
    memory = model.initial_memory(count)
    return Episodes(mask, memory, Returns.start(count), zeros, Moments.start(()))


def observe(moments: Moments | None, observations: jax.Array) -> Moments | None:
    return None if moments is None else moments.add(observations)


@dataclass(frozen=True)
class Collector:
    config: Config
    env: Environment
    model: Model
    native: bool

    def collect(self, key: jax.Array, state: State) -> tuple[State, Rollout]:
        count, length = self.config.num_envs, self.config.rollout_steps
        params, moments = state.weights.params, state.weights.observation_moments
        noise_key, env_key = jax.random.split(key)
        inputs = (
            jnp.arange(1, length + 1, dtype=jnp.int32) * count,
            jax.random.split(env_key, (length, count)),
            self.model.spaces.actions.noise(noise_key, (length, count)),
        )
        episodes = state.episodes
        seen = standardise(moments, state.observations)
        features, memory = self.model.perceive(params, episodes.memory, seen)
        store = create_store(features, store_capacity(self.config), native=self.native)
        outputs = self._outputs(params, store, 0, episodes.mask)
        first = _Carry(
            state.env, state.observations, episodes, moments, moments, store, outputs, memory
        )
        last, steps = jax.lax.scan(lambda c, x: self._advance(state, c, *x), first, inputs)
        state = state._replace(
            weights=state.weights._replace(observation_moments=last.moments),
            env=last.env,
            observations=last.observations,
            episodes=last.episodes,
        )
        return state, Rollout(last.store, steps, episodes.memory)

    def _advance(
        self, start: State, now: _Carry, row: jax.Array, keys: jax.Array, noise: jax.Array
    ) -> tuple[_Carry, Steps]:
        params, distribution = start.weights.params, self.model.spaces.actions
        actions = distribution.sample(params.distribution, now.outputs, noise)
        env, step = self.env.step(keys, now.env, distribution.to_env(actions))
        moments = observe(now.moments, step.observation)
        applied = self._moments_to_apply(start, moments)
        kept = None if now.memory is None else jnp.where(_ends(step)[:, None], 0.0, now.memory)
        features, memory = self.model.perceive(params, kept, standardise(applied, step.observation))
        store = now.store.write(row, features, jnp.ones(self.config.num_envs, bool))
        if self.config.time_limits == "bootstrap":
            cut_off = step.truncated & ~step.terminated
            finals = standardise(applied, step.final_observation)
            finals = self._final_features(params, now.memory, finals, cut_off)
            store = store.write(row + self.config.batch_size, finals, cut_off)
        returns, outcome = now.episodes.returns.add(step)
        episodes = now.episodes._replace(mask=step.mask, memory=kept, returns=returns)
        episodes, rewards, discounted = self._rewards_to_learn(episodes, step)
        record = Steps(
            outputs=now.outputs,
            actions=actions,
            masks=now.episodes.mask,
            rewards=rewards,
            terminated=step.terminated,
            truncated=step.truncated,
            idle=step.idle,
            torso_inputs=standardise(now.applied, now.observations) if self.model.torso else None,
            outcomes=outcome,
            discounted_returns=discounted,
            cells=None if self.config.optimism is None else cells_of(step.observation),
        )
        # A step reads the store after writing it. Were the read first, XLA would copy the whole
        # store in each step of an environment whose observations ignore the actions.
        outputs = self._outputs(params, store, row, step.mask)
        after = _Carry(env, step.observation, episodes, moments, applied, store, outputs, memory)
        return after, record

    def _moments_to_apply(self, start: State, latest: Moments | None) -> Moments | None:
        """Held still, they leave equal observations equal, and the kernel computes those once."""
        if not self.config.keep_sparse:
            return latest
        # Before the first rollout they know the episodes' starts only.
        return jax.tree.map(
            lambda new, held: jnp.where(start.update == 0, new, held),
            latest,
            start.weights.observation_moments,
        )

    def _outputs(self, params: Params, store: Rows, first_row: Any, mask: Any) -> jax.Array:
        rows = first_row + jnp.arange(self.config.num_envs, dtype=jnp.int32)
        return self.model.policy_outputs(params, Batch(store, rows), mask)

    def _final_features(
        self, params: Params, memory: Any, finals: jax.Array, cut_off: jax.Array
    ) -> jax.Array:
        if self.model.torso is None:
            return finals
        # A torso is costly, and most steps cut no episode off.
        return jax.lax.cond(
            cut_off.any(),
            lambda: self.model.perceive(params, memory, finals)[0],
            lambda: jnp.zeros((len(finals), self.model.features), jnp.float32),
        )

    def _rewards_to_learn(
        self, episodes: Episodes, step: Step
    ) -> tuple[Episodes, jax.Array, jax.Array | None]:
        if not (self.config.normalize_rewards or self.config.scale_values):
            return episodes, step.reward, None
        discounted = self.config.gamma * episodes.discounted_returns + step.reward
        episodes = episodes._replace(discounted_returns=jnp.where(_ends(step), 0.0, discounted))
        if not self.config.normalize_rewards:
            return episodes, step.reward, discounted
        moments = episodes.return_moments.add(discounted)
        return episodes._replace(return_moments=moments), moments.scale(step.reward), discounted


def _ends(step: Step | Steps) -> jax.Array:
    """Where the next observation owes nothing to this one."""
    done = step.terminated | step.truncated
    return done if step.idle is None else done | step.idle
