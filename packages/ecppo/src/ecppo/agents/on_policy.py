"""`OnPolicy` starts, collects, acts and evaluates. A subclass adds its algorithm."""

import functools
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.agents import footprint
from ecppo.agents.base import Agent, Ending
from ecppo.agents.checks import check_parts
from ecppo.agents.export import as_plain_policy
from ecppo.agents.plain import PlainPolicy
from ecppo.agents.stalls import stall_warning
from ecppo.envs.base import Environment, StandIn, Step
from ecppo.kernels.rows import Batch
from ecppo.learning.additions import ExtraLoss, IntrinsicReward, Sizes, as_addition
from ecppo.learning.collect import ActingCarry, Collector, Episodes
from ecppo.learning.extra_loss import init_extra_loss
from ecppo.learning.intrinsic_reward import init_intrinsic_reward, with_intrinsic_reward
from ecppo.learning.late_states import LateStates
from ecppo.learning.learn import Trainer
from ecppo.learning.model import Model, Weights, observe, standardise
from ecppo.learning.optimizers import Optimizer, OptimizerState
from ecppo.learning.plan import Plan, make_plan
from ecppo.learning.rewards import in_new_unit, scaled_rewards, unit_or_one
from ecppo.learning.settings import OnPolicySettings
from ecppo.learning.state import Metrics, State, must_be_finite
from ecppo.learning.terms import Learning, LossTerm, Samples
from ecppo.learning.trajectory import Along, Trajectory
from ecppo.learning.transitions import Moment, Transitions

# Folded into a key, so that an addition leaves the agent's own random numbers as they are.
_LOSS_STREAM, _REWARD_STREAM = 2**31 + 2, 2**31 + 3


class LearnerState(NamedTuple):
    optimizer: OptimizerState
    extra_loss: Any
    intrinsic_reward: Any
    search: Any = None

    def _stored_as(self) -> dict[str, Any]:
        others = self._asdict()
        return others.pop("optimizer")._stored_as() | others


class Keys(NamedTuple):
    """One update uses these random keys."""

    next_update: jax.Array
    critic: jax.Array
    rollout: jax.Array
    shuffle: jax.Array

    @staticmethod
    def of(state: State) -> "Keys":
        return Keys(*jax.random.split(state.key, 4))


class OnPolicy(Agent):
    config: OnPolicySettings
    _unit_is_a_reward: ClassVar[bool] = False

    @property
    @abstractmethod
    def _model(self) -> Model: ...

    @abstractmethod
    def _improve(
        self, state: State, trajectory: Trajectory, budget: jax.Array
    ) -> tuple[State, Metrics]:
        """Learn from a collected trajectory, which completes `update`."""

    @abstractmethod
    def _loss_terms(self, weights: Weights, remaining: Any) -> Sequence[LossTerm]:
        """Return the loss terms, with the share `remaining` of the budget left."""

    def init_weights(self, key: jax.Array) -> Weights:
        return self._model.init(key)

    def init(self, env: Environment, key: jax.Array) -> State:
        model_key, env_key, key = jax.random.split(key, 3)
        model, count = self._model, self.config.num_envs
        weights = self.init_weights(model_key)
        env_state, observations, mask = env.reset(jax.random.split(env_key, count))
        moments = weights.observation_moments
        if not isinstance(env, StandIn):  # Then `learn` counts the first observations.
            moments = observe(moments, observations)
        episodes = Episodes.start(model, count, mask)
        return State(
            weights=weights._replace(observation_moments=moments),
            env=env_state,
            observations=observations,
            episodes=episodes,
            learner=self.init_learner(weights, key),
            key=key,
            update=jnp.int32(0),
            late_states=LateStates.start(observations, episodes.memory),
        )

    def update(self, env: Environment, state: State, budget: jax.Array) -> tuple[State, Metrics]:
        state, trajectory = self._collector(budget).collect(env, state, Keys.of(state).rollout)
        return self._improve(state, trajectory, budget)

    def begin_rollout(self, state: State, carry: Any) -> ActingCarry:
        none = jnp.zeros(self.config.num_envs, bool)
        return ActingCarry(state.weights.observation_moments, state.episodes.memory, none)

    def explore(self, state: State, carry: Any, moment: Moment) -> tuple[jax.Array, Any, Any]:
        carry = carry._replace(restarted=carry.restarted | (moment.is_first & (moment.time > 0)))
        drawn, carry = self._collector(moment.budget).choose(state, carry, moment)
        return self.spaces.actions.to_env(drawn.actions), drawn, carry

    def learn(
        self, state: State, transitions: Transitions, budget: jax.Array
    ) -> tuple[State, Metrics]:
        seen, masks, _, rewards, terminated, truncated, finals, final_masks, idle, drawn = (
            transitions
        )
        # After the last step nothing has been reset yet, and nothing is drawn under the next mask.
        following = jnp.concatenate([seen[1:], finals[-1:]])
        later = None if masks is None else jnp.concatenate([masks[1:], masks[-1:]])
        steps = Step(
            following, rewards, terminated, truncated, finals, later, idle, {}, None, final_masks
        )
        held = state.weights.observation_moments
        moments = jax.lax.cond(state.update == 0, observe, lambda same, _: same, held, seen[0])
        start = state._replace(
            weights=state.weights._replace(observation_moments=moments),
            observations=seen[0],
            episodes=state.episodes._replace(mask=None if masks is None else masks[0]),
        )
        after, metrics = self._improve(*self._collector(budget).replay(start, drawn, steps), budget)
        # Weights that no longer learn could not follow moving statistics.
        is_spent = (state.update >= budget) & self.config.anneal_learning_rate
        moments = jax.tree.map(
            functools.partial(jnp.where, is_spent), held, after.weights.observation_moments
        )
        return after._replace(weights=after.weights._replace(observation_moments=moments)), metrics

    def restart_episodes(self, state: State, observations: jax.Array, mask: Any) -> State:
        episodes = Episodes.start(self._model, len(observations), mask)._replace(
            returns=state.episodes.returns.restarted(),
            return_moments=state.episodes.return_moments,
            outliers=state.episodes.outliers,
        )
        return state._replace(observations=observations, episodes=episodes)

    def initial_memory(self, count: int) -> jax.Array | None:
        return self._model.initial_memory(count)

    def act(
        self, weights: Any, memory: Any, observations: jax.Array, mask: Any, key: jax.Array | None
    ) -> tuple[jax.Array, Any]:
        batch, memory = self._torso_features(weights, memory, observations)
        outputs = self._model.policy_outputs(weights, batch, mask)
        actions = self.spaces.actions
        noise = jnp.zeros_like(outputs) if key is None else actions.noise(key, (len(outputs),))
        return actions.to_env(actions.sample(weights.params.distribution, outputs, noise)), memory

    def values(
        self, weights: Weights, memory: Any, observations: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        values = self._model.values(weights, self._torso_features(weights, memory, observations)[0])
        unit = unit_or_one(weights.value_unit)
        return unit * values.heads.mean(axis=-1), unit * values.samples

    def log_prob(
        self, weights: Any, memory: Any, observations: jax.Array, mask: Any, actions: jax.Array
    ) -> jax.Array:
        batch, _ = self._torso_features(weights, memory, observations)
        outputs = self._model.policy_outputs(weights, batch, mask)
        return self.spaces.actions.env_log_prob(weights.params.distribution, outputs, actions)

    def _collector(self, budget: Any) -> Collector:
        return Collector(self.config, self._model, self.plan)

    @property
    def _extra_loss(self) -> ExtraLoss | None:
        return None

    @property
    def _target_kl(self) -> Any:
        return None

    @property
    def _intrinsic_reward(self) -> IntrinsicReward | None:
        part = self.parts.get(self.config, "intrinsic_reward")
        return as_addition("intrinsic_reward", part, IntrinsicReward)

    def _optimizer(self, remaining: Any) -> Optimizer:
        config = self.config
        rate = config.learning_rate * (remaining if config.anneal_learning_rate else 1)
        own = self.parts.get(config, "optimizer")
        return Optimizer(rate, config.adam_eps, config.max_grad_norm, own)

    def init_learner(self, weights: Weights, key: jax.Array) -> LearnerState:
        sizes = Sizes(self.spaces.features, self._model.features, self.spaces.actions.size)
        extra = intrinsic = None
        if (loss := self._extra_loss) is not None:
            extra = init_extra_loss(loss, sizes, jax.random.fold_in(key, _LOSS_STREAM))
        if (reward := self._intrinsic_reward) is not None:
            intrinsic = init_intrinsic_reward(
                reward, sizes, jax.random.fold_in(key, _REWARD_STREAM)
            )
        optimizer = self._optimizer(1).init(weights.params._replace(extra=extra))
        return LearnerState(optimizer, extra, intrinsic)

    def _scale_and_value(
        self, state: State, trajectory: Trajectory, remaining: jax.Array
    ) -> tuple[State, Trajectory, Along, Metrics]:
        """Return the rewards to learn from and the critic's values, both in the critic's unit."""
        model, keys, metrics = self._model, Keys.of(state), trajectory.outcomes.metrics()
        late = state.late_states.add(
            trajectory.rewards.size, trajectory.idle, trajectory.raw_inputs, state.update
        )
        if (reward := self._intrinsic_reward) is not None:
            key = jax.random.fold_in(keys.critic, _REWARD_STREAM)
            own, trajectory, reward_metrics = with_intrinsic_reward(
                reward, state.learner.intrinsic_reward, trajectory, key
            )
            state = state._replace(learner=state.learner._replace(intrinsic_reward=own))
            metrics |= reward_metrics
        old_unit = state.weights.value_unit
        state, rewards = scaled_rewards(
            self.config, state, trajectory, remaining, by_rewards=self._unit_is_a_reward
        )
        critic_state = model.critic.before_rollout(state.weights.critic_state, keys.critic)
        weights = state.weights._replace(critic_state=critic_state)
        values = trajectory.along(
            lambda batch: in_new_unit(model.values(weights, batch), old_unit, weights.value_unit)
        )
        state = state._replace(weights=weights, late_states=late)
        return state, trajectory._replace(rewards=rewards), values, metrics

    def _train(
        self, state: State, trajectory: Trajectory, samples: Samples, remaining: jax.Array
    ) -> tuple[State, Metrics]:
        """Run all epochs on the terms, which ends the update."""
        weights, learner, keys = state.weights, state.learner, Keys.of(state)
        terms, optimizer = self._loss_terms(weights, remaining), self._optimizer(remaining)
        trainer = Trainer(
            self.config, self.plan, terms, optimizer, self._model.torso, self._target_kl
        )
        params = weights.params._replace(extra=learner.extra_loss)
        learning = Learning(params, learner.optimizer, {"critic": weights.critic_state})
        (params, optimizer_state, critic_states), metrics = trainer.learn(
            keys.shuffle, learning, trajectory, samples
        )
        kept = params._replace(
            distribution=self.spaces.actions.project(params.distribution), extra=None
        )
        state = state._replace(
            weights=weights._replace(params=kept, critic_state=critic_states["critic"]),
            learner=learner._replace(optimizer=optimizer_state, extra_loss=params.extra),
            key=keys.next_update,
            update=state.update + 1,
        )
        return state, metrics

    def _torso_features(
        self, weights: Weights, memory: Any, observations: jax.Array
    ) -> tuple[Batch, Any]:
        inputs = self.network_inputs(weights, observations)
        features, memory = self._model.apply_torso(weights.params, memory, inputs)
        return Batch.of(features), memory

    def network_inputs(self, weights: Weights, observations: jax.Array) -> jax.Array:
        return standardise(weights.observation_moments, observations)

    @property
    def values_are_returns(self) -> bool:
        return not self.config.normalize_rewards and self.config.intrinsic_reward is None

    def explain_nan(self, metrics: Mapping[str, Any]) -> str:
        broken = {
            name for name, x in metrics.items() if must_be_finite(name) and not np.isfinite(x)
        }
        if not broken or broken - {"extra_loss", "intrinsic_reward"}:
            return super().explain_nan(metrics)
        part = max(broken)  # An extra loss reads the rewards, so those come first.
        gradient = " or its gradient" if part == "extra_loss" else ""
        return f"It came from the {part} {getattr(self.config, part)}{gradient}."

    def make_plan(self) -> Plan:
        check_parts(self.config, self.parts, self._model)
        _ = self._extra_loss, self._intrinsic_reward  # Or they would be imported inside a trace.
        shapes = self.weight_shapes
        terms = self._loss_terms(shapes, 1)
        return make_plan(self.config, self._model, terms, self._optimizer(1), shapes)

    def advice(self, metrics: dict[str, np.ndarray], ending: Ending) -> list[str]:
        warning = stall_warning(self.config, self._model, metrics, ending)
        return [warning] if warning else []

    def bytes_needed(self) -> dict[str, int]:
        return footprint.bytes_needed(self.config, self._model, self.weight_shapes)

    def export(self, weights: Weights, *, with_value: bool) -> PlainPolicy:
        return as_plain_policy(self.config, self._model, weights, with_value=with_value)
