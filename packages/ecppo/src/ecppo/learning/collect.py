"""Collects one update's experience: from an environment, or from a recording of a user's loop."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ecppo.config.settings import FilledConfig
from ecppo.core.moments import Moments
from ecppo.envs.base import Environment, Step
from ecppo.kernels.rows import Batch, Rows, create_store
from ecppo.learning.episodes import Returns
from ecppo.learning.model import Model, Params, observe, standardise
from ecppo.learning.state import State
from ecppo.learning.trajectory import Features, Trajectory


class Episodes(NamedTuple):
    """What is known of each copy's unfinished episode."""

    mask: jax.Array | None
    memory: jax.Array | None
    """From before the latest observation, which the next rollout reads with newer weights."""
    returns: Returns
    discounted_returns: jax.Array
    return_moments: Moments

    def _stored_as(self) -> dict[str, Any]:
        return {
            "mask": self.mask,
            "memory": self.memory,
            "returns": self.returns,
            "discounted_returns": self.discounted_returns,
            "return_moments": self.return_moments,
        }

    @staticmethod
    def start(model: Model, count: int, mask: jax.Array | None) -> "Episodes":
        zeros = jnp.zeros(count, jnp.float32)
        memory = model.initial_memory(count)
        return Episodes(mask, memory, Returns.start(count), zeros, Moments.start(()))


class Recording(NamedTuple):
    """T steps whose actions `Collector.choose` drew. Arrays are [T, N, ...]."""

    actions: Any
    log_probs: Any
    steps: Step


class Chosen(NamedTuple):
    actions: jax.Array
    log_probs: jax.Array
    moments: Moments | None
    memory: jax.Array | None


class _Carry(NamedTuple):
    env: Any
    observations: jax.Array
    episodes: Episodes
    moments: Moments | None
    applied: Moments | None
    """The moments that `observations` were standardised by."""
    features: Features
    reached: Rows | None
    """The next observations. A store cannot start empty, so the first step's come second."""
    outputs: jax.Array
    memory: jax.Array | None
    """From after `observations`."""


# From the environment's state, the actor's outputs and a step's inputs, to its state, the actions
# and what they brought.
_Move = Callable[[Any, jax.Array, Any], tuple[Any, jax.Array, Step]]


@dataclass(frozen=True)
class Collector:
    config: FilledConfig
    model: Model
    native: bool
    keeps_next_observations: bool = False
    note: Callable[[Step], Any] = lambda step: None

    def collect(self, env: Environment, state: State, key: jax.Array) -> tuple[State, Trajectory]:
        """Play `rollout_steps` steps of every copy."""
        distribution, params = self.model.spaces.actions, state.weights.params

        def move(env_state: Any, outputs: jax.Array, inputs: Any) -> tuple[Any, jax.Array, Step]:
            keys, noise = inputs
            actions = distribution.sample(params.distribution, outputs, noise)
            env_state, step = env.step(keys, env_state, distribution.to_env(actions))
            return env_state, actions, step

        noise_key, env_key = jax.random.split(key)
        shape = self.config.rollout_steps, self.config.num_envs
        inputs = jax.random.split(env_key, shape), distribution.noise(noise_key, shape)
        return self._play(state, move, inputs)

    def replay(self, state: State, recording: Recording) -> tuple[State, Trajectory]:
        """What `collect` would have given, had it played these steps from `state`."""
        inputs = recording.actions, recording.steps
        state, trajectory = self._play(state, lambda env, _, taken: (env, *taken), inputs)
        return state, trajectory._replace(log_probs=recording.log_probs)

    def choose(
        self,
        start: State,
        moments: Moments | None,
        memory: Any,
        observations: jax.Array,
        mask: Any,
        key: jax.Array,
        counted: Any,
    ) -> Chosen:
        """Draw one step's actions as `collect` does, in a rollout that began at `start`.

        Args:
            start: Only its weights and its number of updates are read.
            moments: From the step before.
            memory: Likewise, and cleared where an episode ended.
            observations: Flat and raw.
            mask: The actions that are allowed, or None.
            key: A JAX key.
            counted: Whether those moments have counted the observations already.
        """
        params, distribution = start.weights.params, self.model.spaces.actions
        moments = _where(counted, moments, observe(moments, observations))
        inputs = standardise(self._moments_to_apply(start, moments), observations)
        features, memory = self.model.perceive(params, memory, inputs, native=self.native)
        outputs = self.model.policy_outputs(params, Batch.of(features), mask)
        noise = distribution.noise(key, (len(outputs),))
        actions = distribution.sample(params.distribution, outputs, noise)
        log_probs, _ = distribution.log_prob_and_entropy(params.distribution, outputs, actions)
        return Chosen(actions, log_probs, moments, memory)

    def _play(self, state: State, move: _Move, inputs: Any) -> tuple[State, Trajectory]:
        config, model, episodes = self.config, self.model, state.episodes
        params, moments = state.weights.params, state.weights.observation_moments
        seen = standardise(moments, state.observations)
        perceived, memory = model.perceive(params, episodes.memory, seen, native=self.native)
        features = Features.start(config, perceived, native=self.native)
        reached = None
        if self.keeps_next_observations:
            reached = create_store(seen, config.batch_size + config.num_envs, native=self.native)
        outputs = model.policy_outputs(params, features.before(0), episodes.mask)
        first = _Carry(
            state.env,
            state.observations,
            episodes,
            moments,
            moments,
            features,
            reached,
            outputs,
            memory,
        )
        times = jnp.arange(config.rollout_steps, dtype=jnp.int32)
        last, steps = jax.lax.scan(
            lambda now, each: self._advance(state, move, now, *each), first, (times, inputs)
        )
        log_probs, _ = model.spaces.actions.log_prob_and_entropy(
            params.distribution, steps.pop("outputs"), steps["actions"]
        )
        torso_inputs, acted_on = steps.pop("torso_inputs"), last.features.acted_on()
        trajectory = Trajectory(
            observations=acted_on if torso_inputs is None else Batch.of(torso_inputs),
            next_observations=last.reached and Batch(last.reached, acted_on.rows + config.num_envs),
            log_probs=log_probs,
            features=last.features,
            **steps,
        )
        state = state._replace(
            weights=state.weights._replace(observation_moments=last.moments),
            env=last.env,
            observations=last.observations,
            episodes=last.episodes,
        )
        return state, trajectory

    def _advance(
        self, start: State, move: _Move, now: _Carry, time: jax.Array, inputs: Any
    ) -> tuple[_Carry, dict[str, Any]]:
        params, model = start.weights.params, self.model
        env, actions, step = move(now.env, now.outputs, inputs)
        moments = observe(now.moments, step.observation)
        applied = self._moments_to_apply(start, moments)
        seen, finals = (standardise(applied, x) for x in (step.observation, step.final_observation))
        done = step.terminated | step.truncated
        ends = done if step.idle is None else done | step.idle
        kept = None if now.memory is None else jnp.where(ends[:, None], 0.0, now.memory)
        perceived, memory = model.perceive(params, kept, seen, native=self.native)
        features = now.features.with_following(time, perceived)
        if features.has_finals:
            cut_off = step.truncated & ~step.terminated
            perceived = self._final_features(params, now.memory, finals, cut_off)
            features = features.with_finals(time, perceived, cut_off)
        reached = now.reached and now.reached.write(
            (time + 1) * len(done), jnp.where(done[:, None], finals, seen), jnp.ones_like(done)
        )
        returns, outcome = now.episodes.returns.add(step)
        episodes = now.episodes._replace(mask=step.mask, memory=kept, returns=returns)
        record = {
            "torso_inputs": standardise(now.applied, now.observations) if model.torso else None,
            "memories": now.episodes.memory,
            "masks": now.episodes.mask,
            "outputs": now.outputs,
            "actions": actions,
            "rewards": step.reward,
            "terminated": step.terminated,
            "truncated": step.truncated,
            "idle": step.idle,
            "outcomes": outcome,
            "notes": self.note(step),
        }
        # A step reads the store after writing it. Were the read first, XLA would copy the whole
        # store in each step of an environment whose observations ignore the actions.
        outputs = model.policy_outputs(params, features.before(time + 1), step.mask)
        after = (
            env,
            step.observation,
            episodes,
            moments,
            applied,
            features,
            reached,
            outputs,
            memory,
        )
        return _Carry(*after), record

    def _moments_to_apply(self, start: State, latest: Moments | None) -> Moments | None:
        """Held still, they leave equal observations equal, and the kernel computes those once."""
        if not self.config.keep_sparse:
            return latest
        # Before the first rollout they know the episodes' starts only.
        return _where(start.update == 0, latest, start.weights.observation_moments)

    def _final_features(
        self, params: Params, memory: Any, finals: jax.Array, cut_off: jax.Array
    ) -> jax.Array:
        if self.model.torso is None:
            return finals
        # A torso is costly, and most steps cut no episode off.
        return jax.lax.cond(
            cut_off.any(),
            lambda: self.model.perceive(params, memory, finals, native=self.native)[0],
            lambda: jnp.zeros((len(finals), self.model.features), jnp.float32),
        )


def _where(condition: Any, if_so: Any, if_not: Any) -> Any:
    return jax.tree.map(lambda one, other: jnp.where(condition, one, other), if_so, if_not)
