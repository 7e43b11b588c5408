"""All of an off-policy agent but its algorithm: remembering, scaling and the schedule."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.agents.base import Agent
from ecppo.agents.footprint import bytes_of
from ecppo.agents.off_policy.settings import OffPolicySettings
from ecppo.core.distributions import Categorical, Gaussian
from ecppo.core.moments import Moments
from ecppo.core.ring import Ring
from ecppo.envs.base import Environment
from ecppo.kernels.backend import choose
from ecppo.kernels.replay import ADAM_EPS, Observations, Trained
from ecppo.kernels.rows import Batch
from ecppo.learning.late_states import LateStates
from ecppo.learning.model import as_affine, observe, standardise
from ecppo.learning.optimizers import Optimizer, OptimizerState
from ecppo.learning.plan import Plan, random_obstacle, unless
from ecppo.learning.replay import Backup, Replay, Row
from ecppo.learning.return_scale import ReturnScale, RunningReturns
from ecppo.learning.state import Metrics, State
from ecppo.learning.transitions import Moment, Transitions

# The policy averages the trained networks over about this share of the updates so far. The last
# iterate alone can earn a fifth of what its neighbours do.
_AVERAGED_SHARE = 0.08
_BYTE = 255


class Weights(NamedTuple):
    networks: Any
    observation_moments: Moments | None
    return_scale: ReturnScale
    logger: Any = None
    """An agent that started from a log keeps its clone of the logging policy here."""


class LearnerState(NamedTuple):
    replay: Ring
    returns: RunningReturns
    networks: Any
    """These are trained, and explore. `Weights.networks` is their running average."""
    training: Any
    """This holds the agent's target networks and optimiser states."""


class OffPolicy(Agent):
    config: OffPolicySettings

    @property
    @abstractmethod
    def _actions(self) -> Categorical | Gaussian:
        """Return the action space, or refuse it."""

    @abstractmethod
    def _init_networks(self, key: jax.Array) -> Any: ...

    @abstractmethod
    def _init_training(self, networks: Any) -> Any: ...

    @abstractmethod
    def _gradient_steps(
        self,
        weights: Weights,
        training: Any,
        replay: Ring,
        key: jax.Array,
        learning_rate: jax.Array,
    ) -> tuple[Any, Any, Metrics]:
        """Take one update's gradient steps, and return the new networks and training state."""

    @abstractmethod
    def _kernel_obstacle(self) -> str | None:
        """Say why the kernel cannot take the gradient steps, if it cannot."""

    def init_weights(self, key: jax.Array) -> Weights:
        moments = None
        if self.config.normalize_observations:
            moments = Moments.start((self.spaces.features,), spare_binary=True, spare_rare=True)
        return Weights(self._init_networks(key), moments, ReturnScale.start())

    def init_learner(self, weights: Weights, key: jax.Array) -> LearnerState:
        config, spaces = self.config, self.spaces
        observation = jnp.zeros(spaces.features, "u1" if spaces.bytes_kept else "f4")
        mask = jnp.zeros(spaces.actions.size, bool) if self._keeps_masks else None
        action = self._actions.from_env(jnp.zeros((1, *spaces.actions.shape), jnp.float32))[0]
        no = jnp.bool_(False)
        row = Row(self._stored(observation), mask, action, jnp.float32(0), no, no)
        return LearnerState(
            self._replay.start(row, config.batch_size),
            RunningReturns.start(config.num_envs),
            weights.networks,
            self._init_training(weights.networks),
        )

    def with_weights(self, state: State, weights: Weights) -> State:
        training = self._init_training(weights.networks)
        learner = state.learner._replace(networks=weights.networks, training=training)
        return state._replace(weights=weights, learner=learner)

    def init(self, env: Environment, key: jax.Array) -> State:
        state = super().init(env, key)
        return state._replace(late_states=LateStates.start(state.observations, None))

    def restart_episodes(self, state: State, observations: jax.Array, mask: Any) -> State:
        returns = state.learner.returns
        returns = returns._replace(discounted=jnp.zeros_like(returns.discounted))
        state = state._replace(learner=state.learner._replace(returns=returns))
        return super().restart_episodes(state, observations, mask)

    def learn(
        self, state: State, transitions: Transitions, budget: jax.Array
    ) -> tuple[State, Metrics]:
        state, is_stored = self._remember(state, transitions)
        state, metrics = self._train(state, budget, *_as_rows(transitions[:2]))
        return state, metrics | {"value_loss": jnp.where(is_stored, metrics["value_loss"], jnp.nan)}

    def _train(
        self, state: State, budget: jax.Array, seen: jax.Array, masks: Any
    ) -> tuple[State, Metrics]:
        """Take one update's gradient steps, and report the values of the observations `seen`."""
        config, (next_key, key) = self.config, jax.random.split(state.key)
        replay, returns, _, training = state.learner
        warm_up = jnp.minimum(
            (state.update + 1) * (config.batch_size / (config.random_steps + 1)), 1
        )
        decay = 1 - (1 - config.final_learning_share) * jnp.minimum(state.update / budget, 1)
        networks, training, metrics = self._gradient_steps(
            self._trained(state), training, replay, key, config.learning_rate * warm_up * decay
        )
        share = 1 / (1 + _AVERAGED_SHARE * state.update)
        averaged = jax.tree.map(
            lambda old, new: old + share * (new - old), state.weights.networks, networks
        )
        weights = state.weights._replace(networks=averaged)
        values, draws = self.masked_values(weights, None, seen, masks)
        metrics |= {"value": values.mean(), "value_spread": draws.std(axis=-1).mean()}
        learner = LearnerState(replay, returns, networks, training)
        state = state._replace(weights=weights, learner=learner)
        return state._replace(key=next_key, update=state.update + 1), metrics

    def _trained(self, state: State) -> Weights:
        return state.weights._replace(networks=state.learner.networks)

    def _remember(self, state: State, steps: Transitions) -> tuple[State, jax.Array]:
        """Add a rollout to the buffer and the statistics, and say whether its rows fitted."""
        config, weights, learner = self.config, state.weights, state.learner
        ends, rewards = steps.terminated | steps.truncated, jnp.float32(steps.rewards)
        seen, idle = _as_rows((steps.observations, steps.idle))
        moments = observe(weights.observation_moments, seen, None if idle is None else ~idle)
        scale, returns = weights.return_scale.add(learner.returns, rewards, ends, config.gamma)
        # Networks that do not learn could not follow moving statistics.
        moments, scale = jax.tree.map(
            lambda new, old: jnp.where(config.learning_rate > 0, new, old),
            (moments, scale),
            (weights.observation_moments, weights.return_scale),
        )
        weights = weights._replace(observation_moments=moments, return_scale=scale)
        actions = self._actions.from_env(_as_rows(steps.actions))
        rows = steps._replace(
            observations=self._stored(steps.observations),
            actions=actions.reshape(*ends.shape, *actions.shape[1:]),
            rewards=rewards,
            terminated=ends if config.time_limits == "terminal" else steps.terminated,
            next_observations=self._stored(steps.next_observations),
        )
        state = state._replace(
            weights=weights,
            learner=learner._replace(
                replay=self._replay.add(learner.replay, rows), returns=returns
            ),
            late_states=state.late_states.add(
                len(seen), steps.idle, lambda chosen: (seen[chosen], None), state.update
            ),
        )
        # A rare glitch is clipped, but bounds that are simply wrong must not pass.
        within_bounds = ((seen >= 0) & (seen <= 1)).all(axis=-1).mean() > 0.9
        return state, within_bounds | (not self._is_quantised)

    @property
    def _replay(self) -> Replay:
        return Replay(self.config.buffer_size)

    @property
    def _keeps_masks(self) -> bool:
        return self.spaces.masked

    @property
    def _is_quantised(self) -> bool:
        return self.config.byte_replay and not self.spaces.bytes_kept

    def _stored(self, observations: jax.Array) -> jax.Array:
        return (
            jnp.uint8(jnp.round(_BYTE * jnp.clip(observations, 0, 1)))
            if self._is_quantised
            else observations
        )

    def _draw(self, replay: Ring, key: jax.Array) -> jax.Array:
        """Draw the places of the rows of all of an update's minibatches."""
        shape = self.config.gradient_steps, self.config.minibatch_size
        return self._replay.draw(replay, key, shape, favour_recent=self.config.favour_recent)

    def _backup(self, replay: Ring, places: jax.Array, steps: int, unit: Any, limit: Any) -> Backup:
        """Return n-step backups whose returns count in `unit`."""
        backup = self._replay.backup(replay, places, steps, self.config.gamma, limit)
        return backup._replace(returns=backup.returns / unit)

    def _observations_at(self, replay: Ring, places: jax.Array) -> jax.Array:
        stored = replay.rows.observation[places]
        return stored / _BYTE if self._is_quantised else stored

    def _inputs_at(self, weights: Weights, replay: Ring, places: jax.Array) -> jax.Array:
        return self.network_inputs(weights, self._observations_at(replay, places))

    def _kernel_observations(self, weights: Weights, replay: Ring) -> Observations:
        """Describe `_inputs_at` to the kernel."""
        (shift, scale, limit), levels = self._affine(weights), _BYTE if self._is_quantised else 1
        return Observations(replay.rows.observation, shift * levels, scale / levels, limit[0])

    def _affine(self, weights: Weights) -> tuple[jax.Array, jax.Array, jax.Array]:
        return as_affine(weights.observation_moments, self.spaces.features)

    def network_inputs(self, weights: Weights, observations: jax.Array) -> jax.Array:
        return standardise(weights.observation_moments, observations)

    def _batch(self, inputs: jax.Array) -> Batch:
        return Batch.of(inputs, native=self.plan.native("network"))

    def _descend(
        self, trained: Trained, gradients: Any, learning_rate: Any, polyak: Any = 0
    ) -> Trained:
        """Take a step of Adam, and let any target networks follow."""
        params, (adam, _) = Optimizer(learning_rate, ADAM_EPS, jnp.inf).step(
            trained.params,
            gradients,
            OptimizerState(trained.adam, None),
            native=self.plan.native("adam"),
        )
        assert adam is not None
        target = trained.target and jax.tree.map(
            lambda old, new: old + polyak * (new - old), trained.target, params
        )
        return Trained(params, adam, target)

    def _is_random(self, state: State, moment: Moment) -> jax.Array:
        """Say whether the weights have seen so few steps that this one is to be random."""
        steps = state.weights.return_scale.weight + moment.time * self.config.num_envs
        return steps < self.config.random_steps

    def make_plan(self) -> Plan:
        _ = self._actions, self.weight_shapes  # These refuse spaces that do not suit the agent.
        network = choose("network", self.config.backend)
        obstacle = self._kernel_obstacle() if self.config.hidden else "there is no hidden layer"
        update = unless(network, obstacle)
        return Plan(
            {
                "objective": update,
                "network": network,
                "adam": network,
                "update": update,
                "random": unless(network, random_obstacle(self.config)),
            }
        )

    def bytes_needed(self) -> dict[str, int]:
        config, key = self.config, jax.random.key(0)
        learner = jax.eval_shape(self.init_learner, self.weight_shapes, key)
        per_row = 4 * (4 + self.spaces.actions.size)
        return {
            "the replay buffer (lower buffer_size)": bytes_of(learner.replay),
            "the networks (lower hidden or ensemble_size)": bytes_of(
                (self.weight_shapes, learner.training)
            ),
            "an update's minibatches (lower minibatch_size or replay_ratio)": (
                config.minibatch_size * (config.gradient_steps * per_row + 8 * self.spaces.features)
            ),
        }

    def explain_nan(self, metrics: Mapping[str, Any]) -> str:
        if self._is_quantised and np.isfinite(metrics["value"]):
            return (
                "If observations lie outside [0, 1], bytes cannot hold them; set byte_replay=False."
            )
        return super().explain_nan(metrics)


def _as_rows(tree: Any) -> Any:
    return jax.tree.map(lambda array: jax.lax.collapse(array, 0, 2), tree)
