"""Collects one update's experience."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ecppo.agents.ppo.model import Model, Weights, standardise
from ecppo.config.settings import Config
from ecppo.core.moments import Moments
from ecppo.envs.base import Environment, Step
from ecppo.kernels.rows import Batch, DenseRows, PackedRows, Rows


class EnvsState(NamedTuple):
    """The environments between two steps."""

    state: Any
    observations: jax.Array
    running_returns: jax.Array
    last_returns: jax.Array
    discounted_returns: jax.Array
    return_moments: Moments


class Rollout(NamedTuple):
    """T steps of N environments; arrays are [T, N, ...].

    Row t·N + n of `store` is what environment n saw before step t, for t up to and including T.
    If time limits bootstrap, the T·N rows after those are the truncated steps' final observations.
    """

    store: Rows
    actions: jax.Array
    log_probs: jax.Array
    rewards: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    last_returns: jax.Array


def store_capacity(config: Config) -> int:
    finals = config.batch_size if config.time_limits == "bootstrap" else 0
    return config.batch_size + config.num_envs + finals


@dataclass(frozen=True)
class Collector:
    config: Config
    env: Environment
    model: Model
    packed: bool

    def start(self, key: jax.Array, weights: Weights) -> tuple[Weights, EnvsState]:
        state, observations = self.env.reset(jax.random.split(key, self.config.num_envs))
        zeros = jnp.zeros(self.config.num_envs, jnp.float32)
        envs = EnvsState(state, observations, zeros, zeros, zeros, Moments.start(()))
        moments = _observe(weights.observation_moments, observations)
        return weights._replace(observation_moments=moments), envs

    def collect(
        self, key: jax.Array, weights: Weights, envs: EnvsState
    ) -> tuple[Weights, EnvsState, Rollout]:
        config, params, distribution = self.config, weights.params, self.model.spaces.actions
        count, length = config.num_envs, config.rollout_steps

        def outputs_at(store: Rows, first_row: jax.Array | int) -> jax.Array:
            batch = Batch(store, first_row + jnp.arange(count, dtype=jnp.int32))
            return self.model.policy_outputs(params, batch)

        # A step reads the store after writing it. Were the read first, XLA would copy the whole
        # store in each step of an environment whose observations ignore the actions.
        def advance(carry: Any, inputs: Any) -> tuple[Any, Any]:
            envs, moments, store, outputs = carry
            next_row, keys, noise = inputs
            actions = distribution.sample(params.distribution, outputs, noise)
            state, step = self.env.step(keys, envs.state, distribution.to_env(actions))
            moments = _observe(moments, step.observation)
            store = self._store(store, next_row, step, moments)
            envs, rewards = self._account(envs._replace(state=state), step)
            record = outputs, actions, rewards, step.terminated, step.truncated, envs.last_returns
            return (envs, moments, store, outputs_at(store, next_row)), record

        noise_key, env_key = jax.random.split(key)
        inputs = (
            jnp.arange(1, length + 1, dtype=jnp.int32) * count,
            jax.random.split(env_key, (length, count)),
            distribution.noise(noise_key, (length, count)),
        )
        moments = weights.observation_moments
        store = (PackedRows if self.packed else DenseRows).create(
            standardise(moments, envs.observations), store_capacity(config)
        )
        (envs, moments, store, _), (outputs, actions, *outcomes) = jax.lax.scan(
            advance, (envs, moments, store, outputs_at(store, 0)), inputs
        )
        log_probs, _ = distribution.log_prob_and_entropy(params.distribution, outputs, actions)
        rollout = Rollout(store, actions, log_probs, *outcomes)
        return weights._replace(observation_moments=moments), envs, rollout

    def _store(self, store: Rows, row: jax.Array, step: Step, moments: Moments | None) -> Rows:
        everything = jnp.ones(self.config.num_envs, bool)
        store = store.write(row, standardise(moments, step.observation), everything)
        if self.config.time_limits == "terminal":
            return store
        finals = standardise(moments, step.final_observation)
        return store.write(row + self.config.batch_size, finals, step.truncated & ~step.terminated)

    def _account(self, envs: EnvsState, step: Step) -> tuple[EnvsState, jax.Array]:
        """Track episode returns, in the environment's own units, and give the rewards to learn."""
        done = step.terminated | step.truncated
        returns = envs.running_returns + step.reward
        envs = envs._replace(
            observations=step.observation,
            running_returns=jnp.where(done, 0.0, returns),
            last_returns=jnp.where(done, returns, envs.last_returns),
        )
        if not self.config.normalize_rewards:
            return envs, step.reward
        discounted = self.config.gamma * envs.discounted_returns + step.reward
        moments = envs.return_moments.add(discounted)
        envs = envs._replace(
            discounted_returns=jnp.where(done, 0.0, discounted), return_moments=moments
        )
        return envs, moments.scale(step.reward)


def _observe(moments: Moments | None, observations: jax.Array) -> Moments | None:
    return None if moments is None else moments.add(observations)
