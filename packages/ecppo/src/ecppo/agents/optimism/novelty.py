"""Novelty is measured by visit counts and by random network distillation (Burda et al., 2019).

Counts tell apart states that look alike, and RND still works where no state is met twice. Neither
sees features that are noise, and only an episode's first visit counts.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ecppo.agents.optimism.noise import Predictability, visible_features
from ecppo.agents.optimism.settings import OptimisticSettings
from ecppo.agents.optimism.visits import Visits
from ecppo.core.noise import normal_like
from ecppo.kernels.adam import AdamState, adam_init
from ecppo.kernels.permutation import permutations
from ecppo.kernels.rows import Batch
from ecppo.learning.model import Model
from ecppo.learning.optimizers import Optimizer, OptimizerState
from ecppo.learning.plan import Plan
from ecppo.learning.terms import take
from ecppo.learning.trajectory import Trajectory
from ecppo.networks.perceptron import Perceptron

_BIAS_SCALE = 0.1
_RATE = 0.001
# The steps of each rollout that the test for noise counts.
_TESTED = 128


class NoveltyState(NamedTuple):
    target: Any
    predictor: Any
    adam: AdamState
    visits: Visits
    predictability: Predictability
    visible: jax.Array


@dataclass(frozen=True)
class Novelty:
    config: OptimisticSettings
    model: Model
    plan: Plan

    def init(self, key: jax.Array) -> NoveltyState:
        target_key, bias_key, key = jax.random.split(key, 3)
        target, predictor = self._network.init(target_key), self._network.init(key)
        target = [
            layer | {"bias": _BIAS_SCALE * noise["bias"]}
            for layer, noise in zip(target, normal_like(bias_key, target), strict=True)
        ]
        features, visits = self.model.spaces.features, Visits.start(self.config.num_envs)
        tests = Predictability.start(features), jnp.ones(features, bool)
        return NoveltyState(target, predictor, adam_init(predictor), visits, *tests)

    def along(
        self, key: jax.Array, state: NoveltyState, trajectory: Trajectory, last: jax.Array
    ) -> tuple[NoveltyState, jax.Array]:
        """Learn the state that follows each step, and return its two novelties [2, T, N].

        The trajectory's `notes` are the cells of that, and `last` is what follows its last step.
        """
        config, (before, after) = self.config, self._observations(trajectory, last)
        order = permutations(key, 1, config.batch_size, native=self.plan.native("network"))[0]
        state, errors = self._fit(state, after, order.reshape(config.minibatches, -1))
        visits, is_first = state.visits.along(trajectory.notes, trajectory.ends)
        some = order[:_TESTED]
        actions = take(trajectory.actions, some).reshape(len(some), -1)
        sums = state.predictability.add(before[some].dense(), actions, after[some].dense())
        state = state._replace(visits=visits, predictability=sums, visible=visible_features(sums))
        measures = errors.reshape(is_first.shape), visits.rarity(trajectory.notes)
        return state, jnp.stack(measures) * is_first

    def _observations(self, trajectory: Trajectory, last: jax.Array) -> tuple[Batch, Batch]:
        """Return the observations that the steps acted on, and those that follow them."""
        before = trajectory.features.acted_on().ravel()
        store = before.store
        if self.model.torso is not None:
            seen = jnp.concatenate([trajectory.torso_inputs, last])
            store = Batch.of(seen / 255 if self.model.spaces.bytes_kept else seen).store
        return Batch(store, before.rows), Batch(store, before.rows + self.config.num_envs)

    def _fit(
        self, state: NoveltyState, observations: Batch, orders: jax.Array
    ) -> tuple[NoveltyState, jax.Array]:
        """Train the predictor on the minibatches `orders`, and return its errors from before."""
        optimizer = Optimizer(_RATE, 1e-8, 1e9)

        def outputs(layers: Any, batch: Batch) -> jax.Array:
            first = layers[0] | {"kernel": layers[0]["kernel"] * state.visible[:, None]}
            return self._network.apply([first, *layers[1:]], batch)[0]

        targets = outputs(state.target, observations)

        def errors(predictor: Any, rows: Any) -> jax.Array:
            return jnp.sum((outputs(predictor, observations[rows]) - targets[rows]) ** 2, axis=-1)

        def descend(carry: Any, rows: jax.Array) -> tuple[Any, None]:
            predictor, adam = carry
            gradients = jax.grad(lambda layers: errors(layers, rows).mean())(predictor)
            return optimizer.step(predictor, gradients, adam, native=self.plan.native("adam")), None

        first: Any = state.predictor, OptimizerState(state.adam, None)
        (predictor, after), _ = jax.lax.scan(descend, first, orders)
        novelty = jnp.sqrt(errors(state.predictor, slice(None)))
        return state._replace(predictor=predictor, adam=after.adam), novelty

    @property
    def _network(self) -> Perceptron:
        return Perceptron((self.model.spaces.features, 64, 64, 8), "leaky_relu")
