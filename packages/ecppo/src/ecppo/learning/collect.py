"""A collector gathers one update's experience from an environment, or from a recorded loop."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ecppo.config.parts import reads_next_observations
from ecppo.core.moments import Moments
from ecppo.envs.base import Environment, Step
from ecppo.kernels.acting import Actor, act
from ecppo.kernels.backend import default_platform
from ecppo.kernels.rows import Batch, Rows, create_store
from ecppo.learning.episodes import Returns
from ecppo.learning.model import Model, Params, observe, standardise
from ecppo.learning.outliers import Outliers
from ecppo.learning.plan import Plan
from ecppo.learning.settings import OnPolicySettings
from ecppo.learning.state import State
from ecppo.learning.trajectory import Features, Trajectory
from ecppo.learning.transitions import Moment


class Episodes(NamedTuple):
    """This is the state of each environment's unfinished episode."""

    mask: jax.Array | None
    memory: jax.Array | None
    """This precedes the latest observation, which the next rollout reads with newer weights."""
    returns: Returns
    discounted_returns: jax.Array
    return_moments: Moments
    outliers: Outliers

    @staticmethod
    def start(model: Model, count: int, mask: jax.Array | None) -> "Episodes":
        zeros = jnp.zeros(count, jnp.float32)
        memory = model.initial_memory(count)
        return Episodes(
            mask, memory, Returns.start(count), zeros, Moments.start(()), Outliers.start()
        )


class ActingCarry(NamedTuple):
    """`Collector.choose` carries this from step to step."""

    moments: Moments | None
    memory: Any
    restarted: jax.Array
    """It marks the environments in which an episode has ended since the rollout began."""


class SampledActions(NamedTuple):
    """These actions are as the distribution sampled them."""

    actions: jax.Array
    log_probs: jax.Array


class _PolicyStep(NamedTuple):
    """This is the policy's step on the latest observations."""

    moments: Moments | None
    features: Features
    outputs: jax.Array
    actions: jax.Array
    memory: jax.Array | None = None
    """This is the recurrent state after those observations."""
    standardised: jax.Array | None = None
    """These are the standardised observations, if a torso reads them."""
    next_store: Rows | None = None
    """This stores the next observations from row N on, since a store cannot start empty."""


class Carry(NamedTuple):
    """A rollout carries this from step to step."""

    observations: jax.Array
    episodes: Episodes
    policy_step: _PolicyStep


# (env_state, sampled actions, the step's inputs) -> (env_state, actions taken, step)
StepFunction = Callable[[Any, jax.Array, Any], tuple[Any, jax.Array, Step]]


@dataclass(frozen=True)
class Collector:
    config: OnPolicySettings
    model: Model
    plan: Plan
    noise: Callable[[jax.Array, tuple[int, ...], jax.Array], jax.Array] | None = None
    """If set, this maps a key, leading axes and the updates done to the action noise."""

    def collect(self, env: Environment, state: State, key: jax.Array) -> tuple[State, Trajectory]:
        """Play `rollout_steps` steps of every environment."""
        distribution = self.model.spaces.actions

        def step_env(env_state: Any, actions: jax.Array, keys: Any) -> tuple[Any, jax.Array, Step]:
            env_state, step = env.step(keys, env_state, distribution.to_env(actions))
            return env_state, actions, step

        noise_key, env_key = jax.random.split(key)
        shape = self.config.rollout_steps, self.config.num_envs
        noise = self._noise(noise_key, shape, state)
        return self._play(state, step_env, jax.random.split(env_key, shape), noise)

    def replay(self, state: State, drawn: SampledActions, steps: Step) -> tuple[State, Trajectory]:
        """Return what `collect` would have, had it played these steps [T, N, ...] from `state`."""
        noise = jnp.zeros((*drawn.log_probs.shape, self.model.spaces.actions.size), jnp.float32)
        inputs = drawn.actions, steps
        state, trajectory = self._play(state, lambda env, _, taken: (env, *taken), inputs, noise)
        return state, trajectory._replace(log_probs=drawn.log_probs)

    def choose(
        self, start: State, carry: ActingCarry, moment: Moment, counted: jax.Array | None = None
    ) -> tuple[SampledActions, ActingCarry]:
        """Draw one step's actions as `collect` does, in a rollout that began at `start`."""
        observations, mask, is_first, key, time, _ = moment
        params, distribution = start.weights.params, self.model.spaces.actions
        is_known = (time == 0) & (start.update > 0)  # The last rollout counted what it ended on.
        moments = _where(is_known, carry.moments, observe(carry.moments, observations, counted))
        inputs = standardise(self._moments_to_apply(start, moments), observations)
        memory = None if carry.memory is None else jnp.where(is_first[:, None], 0.0, carry.memory)
        features, memory = self.model.apply_torso(params, memory, inputs, native=self.native)
        outputs = self.model.policy_outputs(start.weights, Batch.of(features), mask)
        noise = self._noise(key, (len(outputs),), start)
        actions = distribution.sample(params.distribution, outputs, noise)
        log_probs, _ = distribution.log_prob_and_entropy(params.distribution, outputs, actions)
        return SampledActions(actions, log_probs), carry._replace(moments=moments, memory=memory)

    def _play(
        self, state: State, step_env: StepFunction, inputs: Any, noise: jax.Array
    ) -> tuple[State, Trajectory]:
        def advance(carry: tuple[Any, Carry], each: Any) -> tuple[tuple[Any, Carry], Any]:
            (env, now), (time, own) = carry, each
            env, actions, step = step_env(env, now.policy_step.actions, own)
            now, record = self.advance(state, noise, now, time, actions, step)
            return (env, now), record

        times = jnp.arange(self.config.rollout_steps, dtype=jnp.int32)
        first = state.env, self.begin(state, noise)
        (env, last), records = jax.lax.scan(advance, first, (times, inputs))
        return self.finish(state._replace(env=env), last, records)

    def finish(self, state: State, last: Carry, steps: dict[str, Any]) -> tuple[State, Trajectory]:
        """Build the trajectory from the last carry of `advance`, and its stacked records."""
        config = self.config
        log_probs, _ = self.model.spaces.actions.log_prob_and_entropy(
            state.weights.params.distribution, steps.pop("outputs"), steps["actions"]
        )
        features, next_store = last.policy_step.features, last.policy_step.next_store
        if (finals := steps.pop("finals")) is not None:
            truncated = steps["truncated"] & ~steps["terminated"]
            features = self._with_all_finals(state.weights.params, features, finals, truncated)
        torso_inputs, acted_on = steps.pop("torso_inputs"), features.acted_on()
        trajectory = Trajectory(
            observations=acted_on if torso_inputs is None else Batch.of(torso_inputs),
            next_observations=next_store and Batch(next_store, acted_on.rows + config.num_envs),
            log_probs=log_probs,
            features=features,
            **steps,
        )
        state = state._replace(
            weights=state.weights._replace(observation_moments=last.policy_step.moments),
            observations=last.observations,
            episodes=last.episodes,
        )
        return state, trajectory

    def begin(self, state: State, noise: jax.Array) -> Carry:
        """Draw the first actions of a rollout, whose `noise` is [T, N, outputs]."""
        config, model, episodes, native = self.config, self.model, state.episodes, self.native
        params, moments = state.weights.params, state.weights.observation_moments
        standardised = standardise(moments, state.observations)
        encoded, memory = model.apply_torso(params, episodes.memory, standardised, native=native)
        features = Features.start(config, encoded, native=native)
        next_store = None
        if reads_next_observations(config):
            # A torso reads bytes as bytes, which only the dense store keeps.
            packed = native and model.torso is None
            next_store = create_store(
                standardised, config.batch_size + config.num_envs, native=packed
            )
        outputs = model.policy_outputs(state.weights, features.before(0), episodes.mask)
        actions = model.spaces.actions.sample(params.distribution, outputs, noise[0])
        for_torso = standardised if model.torso else None
        policy_step = _PolicyStep(
            moments, features, outputs, actions, memory, for_torso, next_store
        )
        return Carry(state.observations, episodes, policy_step)

    def advance(
        self,
        start: State,
        noise: jax.Array,
        now: Carry,
        time: Any,
        actions: jax.Array,
        step: Step,
        counted: jax.Array | None = None,
    ) -> tuple[Carry, dict[str, Any]]:
        """Record the `step` that `actions` brought, and draw the next ones.

        Only the `counted` environments, by default all, update the observation statistics.
        """
        before = now.policy_step
        done = step.terminated | step.truncated
        ends = done if step.idle is None else done | step.idle
        kept = None if before.memory is None else jnp.where(ends[:, None], 0.0, before.memory)
        if self.plan.native("acting"):
            policy_step = self._act_natively(start, before, noise, time, step, counted)
        else:
            policy_step = self._act(start, before, noise, time, step, kept, counted)
        returns, outcome = now.episodes.returns.add(step)
        episodes = now.episodes._replace(mask=step.mask, memory=kept, returns=returns)
        finals = None
        if self._defers_finals:
            applied = self._moments_to_apply(start, policy_step.moments)
            finals = before.memory, standardise(applied, step.final_observation)
        record = {
            "finals": finals,
            "torso_inputs": before.standardised,
            "memories": now.episodes.memory,
            "masks": now.episodes.mask,
            "final_masks": step.final_mask,
            "outputs": before.outputs,
            "actions": actions,
            "rewards": step.reward,
            "terminated": step.terminated,
            "truncated": step.truncated,
            "idle": step.idle,
            "outcomes": outcome,
            "moments": self._moments_to_apply(start, before.moments),
        }
        return Carry(step.observation, episodes, policy_step), record

    def _act(
        self,
        start: State,
        before: _PolicyStep,
        noise: jax.Array,
        time: Any,
        step: Step,
        kept: Any,
        counted: Any,
    ) -> _PolicyStep:
        """Standardise what `step` led to, store its features, and draw the next actions."""
        params, model = start.weights.params, self.model
        moments = observe(before.moments, step.observation, counted)
        applied = self._moments_to_apply(start, moments)
        standardised, finals = (
            standardise(applied, x) for x in (step.observation, step.final_observation)
        )
        encoded, memory = model.apply_torso(params, kept, standardised, native=self.native)
        features = before.features.with_following(time, encoded)
        if features.has_finals and not self._defers_finals:
            truncated = step.truncated & ~step.terminated
            encoded = self._final_features(params, before.memory, finals, truncated)
            features = features.with_finals(time, encoded, truncated)
        done = step.terminated | step.truncated
        next_store = before.next_store and before.next_store.write(
            (time + 1) * len(done),
            jnp.where(done[:, None], finals, standardised),
            jnp.ones_like(done),
        )
        # A step reads the store after writing it. Were the read first, XLA would copy the whole
        # store in each step of an environment whose observations ignore the actions.
        outputs = model.policy_outputs(start.weights, features.before(time + 1), step.mask)
        own_noise = jax.lax.dynamic_index_in_dim(noise, time + 1, keepdims=False)
        actions = model.spaces.actions.sample(params.distribution, outputs, own_noise)
        for_torso = standardised if model.torso else None
        return _PolicyStep(moments, features, outputs, actions, memory, for_torso, next_store)

    def _act_natively(
        self,
        start: State,
        before: _PolicyStep,
        noise: jax.Array,
        time: jax.Array,
        step: Step,
        counted: Any,
    ) -> _PolicyStep:
        weights, features, activation = start.weights, before.features, self.config.activation
        acting: Any = self.model.acting_network(weights)
        actor = Actor(
            acting[1], activation, self.model.spaces.actions, weights.params.distribution, noise
        )
        inputs, finals, own = step.observation, step.final_observation, None
        # The kernel would update the moments in each step, and by every environment.
        if self.config.keep_sparse or counted is not None:
            own = observe(before.moments, inputs, counted)
            applied = self._moments_to_apply(start, own)
            inputs, finals = standardise(applied, inputs), standardise(applied, finals)
        store, moments, outputs, actions = act(
            actor,
            features.store,
            None if own else before.moments,
            time,
            inputs,
            step.mask,
            (finals, step.truncated & ~step.terminated) if features.has_finals else None,
        )
        features = dataclasses.replace(features, store=store)
        return _PolicyStep(own or moments, features, outputs, actions)

    @property
    def native(self) -> bool:
        return self.plan.native("network")

    def _noise(self, key: jax.Array, shape: tuple[int, ...], start: State) -> jax.Array:
        if self.noise is None:
            return self.model.spaces.actions.noise(key, shape)
        return self.noise(key, shape, start.update)

    def _moments_to_apply(self, start: State, latest: Moments | None) -> Moments | None:
        """Freeze the moments under `keep_sparse`, so the kernel computes equal rows only once."""
        if not self.config.keep_sparse:
            return latest
        # Before the first rollout they know the episodes' starts only.
        return _where(start.update == 0, latest, start.weights.observation_moments)

    @property
    def _defers_finals(self) -> bool:
        """Return whether final features wait for the rollout's end: a GPU's `cond` is slow."""
        bootstraps = self.config.time_limits == "bootstrap"
        is_dense = self.model.torso is not None and not self.native
        return bootstraps and is_dense and default_platform() != "cpu"

    def _with_all_finals(
        self, params: Params, features: Features, finals: Any, truncated: jax.Array
    ) -> Features:
        """Run the torso on just the truncated steps, N at a time.

        `finals` are each step's memory and final observation.
        """
        count, truncated = truncated.shape[1], truncated.ravel()
        inputs = jax.tree.map(lambda x: x.reshape(len(truncated), -1), finals)
        (order,) = jnp.nonzero(truncated, size=len(truncated), fill_value=len(truncated))

        def encode_block(block: jax.Array, encoded: jax.Array) -> jax.Array:
            rows = jax.lax.dynamic_slice_in_dim(order, block * count, count)
            own = jax.tree.map(lambda x: x.at[rows].get(mode="clip"), inputs)
            return encoded.at[rows].set(self.model.apply_torso(params, *own)[0], mode="drop")

        blank = jnp.zeros((len(truncated), self.model.features), jnp.float32)
        encoded = jax.lax.fori_loop(0, -(-truncated.sum() // count), encode_block, blank)
        return features.with_finals(jnp.int32(0), encoded, truncated)

    def _final_features(
        self, params: Params, memory: Any, finals: jax.Array, truncated: jax.Array
    ) -> jax.Array:
        if self.model.torso is None:
            return finals
        # A torso is costly, and most steps truncate no episode.
        return jax.lax.cond(
            truncated.any(),
            lambda: self.model.apply_torso(params, memory, finals, native=self.native)[0],
            lambda: jnp.zeros((len(finals), self.model.features), jnp.float32),
        )


def _where(condition: Any, if_so: Any, if_not: Any) -> Any:
    return jax.tree.map(lambda one, other: jnp.where(condition, one, other), if_so, if_not)
