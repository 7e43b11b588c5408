"""What SAC and DQN share when they start from a log: its rows, and a clone of the logger."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.agents.export import scaled_stack
from ecppo.agents.from_log.settings import CHUNK, FromLogSettings
from ecppo.agents.off_policy.agent import OffPolicy, Weights
from ecppo.agents.plain import Clone
from ecppo.core.logged_box import LoggedBox
from ecppo.core.ring import Ring
from ecppo.kernels.adam import adam_init
from ecppo.kernels.perceptron import Layers
from ecppo.kernels.replay import Trained
from ecppo.learning.late_states import LateStates
from ecppo.learning.plan import Plan
from ecppo.learning.return_scale import RunningReturns
from ecppo.learning.state import Metrics, State
from ecppo.learning.transitions import Moment, Transitions
from ecppo.networks.perceptron import Perceptron

# Every tenth row validates the clone, which keeps the weights of its best round.
_FOLDS, _VALIDATION_ROWS, _ROUNDS, _ROUND_STEPS = 10, 2048, (40, 400), 25
_CLONING_RATE, _CLONING_ROWS = 0.002, 256

RowLosses = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]
"""This maps a network's outputs, its inputs and the logged actions to a loss for each row."""


class Logger(NamedTuple):
    network: Layers
    box: LoggedBox
    released: jax.Array
    """It rises from 0 to 1 in an environment. At 1 the clone no longer limits the policy."""


class FromLog(OffPolicy):
    config: FromLogSettings

    @abstractmethod
    def _init_logger(self, key: jax.Array) -> Layers: ...

    @abstractmethod
    def _clone(self, weights: Weights, replay: Ring, key: jax.Array) -> Weights:
        """Fit the logger's network to the actions in the buffer."""

    def init_weights(self, key: jax.Array) -> Weights:
        box = LoggedBox(*jnp.ones((2, self.spaces.features), jnp.float32))
        logger = Logger(self._init_logger(jax.random.fold_in(key, 2**31)), box, jnp.float32(0))
        return super().init_weights(key)._replace(logger=logger)

    def fit_to_log(self, state: State, log: Transitions) -> State:
        # Returns run on across cuts, or a shuffled log would make one reward their unit.
        uncut = log._replace(truncated=jnp.zeros_like(log.truncated))
        filled = self._remember_all(state, uncut, keeps_weights=False)
        weights, key = filled.weights, jax.random.fold_in(state.key, 2**31)
        box = LoggedBox.around(self.network_inputs(weights, log.observations[:, 0]))
        weights = weights._replace(logger=weights.logger._replace(box=box))
        return self.with_weights(state, self._clone(weights, filled.learner.replay, key))

    def remember_log(self, state: State, log: Transitions) -> State:
        filled, seen = self._remember_all(state, log, keeps_weights=True), log.observations[:, 0]
        returns = filled.learner.returns._replace(discounted=state.learner.returns.discounted)
        return filled._replace(
            learner=filled.learner._replace(returns=returns),
            late_states=LateStates.sample_of(seen),
        )

    def learn_offline(self, state: State, budget: jax.Array) -> tuple[State, Metrics]:
        replay, key = state.learner.replay, jax.random.fold_in(state.key, 2**31)
        rows = self._replay.draw(replay, key, (self.config.minibatch_size,))
        return self._train(state, budget, self._observations_at(replay, rows), None)

    def learn(
        self, state: State, transitions: Transitions, budget: jax.Array
    ) -> tuple[State, Metrics]:
        config, logger = self.config, state.weights.logger
        released = logger.released + config.batch_size / jnp.maximum(config.release_steps, 1)
        weights = state.weights._replace(logger=logger._replace(released=jnp.minimum(released, 1)))
        return super().learn(state._replace(weights=weights), transitions, budget)

    def cloned_logger(self, weights: Weights) -> Clone | None:
        if weights.logger.released > 0:  # Its inputs' statistics have moved since.
            return None
        actor, deviations = member_of(weights.logger.network, 0), self._typical_deviations(weights)
        return Clone(weights.observation_moments, scaled_stack(actor, 1), self._actions, deviations)

    def _typical_deviations(self, weights: Weights) -> np.ndarray | None:
        return None

    def make_plan(self) -> Plan:
        self.config.require_room(self.spaces.logged.rows)
        return super().make_plan()

    def _is_random(self, state: State, moment: Moment) -> jax.Array:
        return jnp.bool_(False)

    def _remember_all(self, state: State, log: Transitions, *, keeps_weights: bool) -> State:
        """Take the log chunk by chunk, as rollouts are, so that its outliers are screened alike."""
        spare = -len(log.rewards) % CHUNK

        def in_chunks(rows: jax.Array) -> jax.Array:
            padded = jnp.pad(rows, [(0, spare)] + [(0, 0)] * (rows.ndim - 1))
            return padded.reshape(-1, CHUNK, *rows.shape[1:])

        def remember(before: State, chunk: Transitions) -> tuple[State, None]:
            after = self._remember(before, chunk)[0]
            return after._replace(weights=before.weights) if keeps_weights else after, None

        idle = ~in_chunks(jnp.ones_like(log.terminated))
        alone = state._replace(learner=state.learner._replace(returns=RunningReturns.start(1)))
        return jax.lax.scan(remember, alone, jax.tree.map(in_chunks, log)._replace(idle=idle))[0]

    def _fit_logger(
        self, params: Layers, row_losses: RowLosses, weights: Weights, replay: Ring, key: jax.Array
    ) -> Layers:
        """Minimise the mean loss by Adam, and return the weights that validated best."""

        def mean_loss(params: Layers, rows: jax.Array) -> jax.Array:
            inputs = self._inputs_at(weights, replay, rows)
            outputs = self._logger.apply(params, self._batch(inputs))[0]
            losses = row_losses(outputs, inputs, replay.rows.action[rows])
            return jnp.where(replay.rows.is_transition[rows], losses, 0.0).mean()

        groups = jnp.maximum(replay.written // _FOLDS, 1)
        validation = _FOLDS * jnp.int32(jnp.arange(_VALIDATION_ROWS) / _VALIDATION_ROWS * groups)
        rounds = jnp.clip(replay.written // (4 * _ROUND_STEPS), *_ROUNDS)

        def train_round(number: jax.Array, carry: tuple[Trained, Layers, jax.Array]) -> Any:
            trained, best, least = carry
            shape, draw_key = (_ROUND_STEPS, _CLONING_ROWS), jax.random.fold_in(key, number)
            drawn = jax.random.randint(draw_key, shape, 0, groups * (_FOLDS - 1))
            rate = _CLONING_RATE * (1 - number / rounds)
            trained, _ = jax.lax.scan(
                lambda now, rows: (
                    self._descend(now, jax.grad(mean_loss)(now.params, rows), rate),
                    0,
                ),
                trained,
                drawn + drawn // (_FOLDS - 1) + 1,
            )
            loss = mean_loss(trained.params, validation)
            return trained, *jax.tree.map(
                lambda new, old: jnp.where(loss < least, new, old),
                (trained.params, loss),
                (best, least),
            )

        first = Trained(params, adam_init(params)), params, mean_loss(params, validation)
        return jax.lax.fori_loop(0, rounds, train_round, first)[1]

    @property
    def _logger(self) -> Perceptron:
        widths = self.spaces.features, *self.config.hidden, self._actions.size
        return Perceptron(widths, self.config.activation, 0.01, self.config.layer_norm)


def with_last_bias(layers: Layers, bias: jax.Array) -> Layers:
    """Start a network of one member at a constant prediction."""
    return [*layers[:-1], layers[-1] | {"bias": jnp.float32(bias)[None]}]


def member_of(layers: Layers, number: int) -> Layers:
    return jax.tree.map(lambda array: array[number : number + 1], layers)
