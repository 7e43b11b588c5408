"""Self-imitation (Oh et al., 2018) raises the likelihood of the kept paths' actions."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from ecppo.agents.optimism.history import Steps
from ecppo.core.distributions import Distribution, Gaussian
from ecppo.kernels.adam import AdamState
from ecppo.kernels.rows import Batch, ComputedRows, PackedRows
from ecppo.learning.model import ActorCritic, Params, Weights, masked, standardise
from ecppo.learning.optimizers import Optimizer, OptimizerState
from ecppo.learning.plan import Plan

_OPTIMISER_STEPS, _MINIBATCH = 16, 64


def imitated(params: Params) -> Params:
    """Select the weights that imitation moves."""
    return Params(params.actor, None, None, params.torso)


@dataclass(frozen=True)
class Imitation:
    model: ActorCritic
    plan: Plan

    def values(self, weights: Weights, steps: Steps) -> jax.Array:
        batch = self._features(weights, steps)
        # Packed, the kernel skips zeros, and values equal rows once.
        if isinstance(batch.store, ComputedRows) and self.model.torso is None:
            batch = Batch(PackedRows.create(batch.store.matrix, len(batch)), batch.rows)
        return self.model.values(weights, batch).heads.mean(axis=-1)

    def learn(
        self,
        key: jax.Array,
        optimizer: Optimizer,
        weights: Weights,
        adam: AdamState,
        steps: Steps,
        priorities: jax.Array,
    ) -> tuple[Params, AdamState]:
        """Learn from steps that are drawn in proportion to their priorities."""
        model, params = self.model, weights.params
        drawn = jax.random.choice(
            key, len(priorities), (_OPTIMISER_STEPS, _MINIBATCH), p=priorities
        )

        def loss(own: Params, some: Steps) -> jax.Array:
            features = self._features(weights._replace(params=own), some)
            outputs = masked(model.actor.apply(own.actor, features)[0], some.masks)
            log_probs, _ = model.spaces.actions.log_prob_and_entropy(
                params.distribution, outputs, _clipped(model.spaces.actions, some.actions)
            )
            return -log_probs.mean()

        def descend(carry: Any, rows: jax.Array) -> tuple[Any, None]:
            own, state = carry
            gradients = jax.grad(loss)(own, jax.tree.map(lambda x: x[rows], steps))
            return optimizer.step(own, gradients, state, native=self.plan.native("adam")), None

        first: Any = imitated(params), OptimizerState(adam, None)
        (own, state), _ = jax.lax.scan(descend, first, drawn)
        return params._replace(actor=own.actor, torso=own.torso), state.adam

    def _features(self, weights: Weights, steps: Steps) -> Batch:
        seen = standardise(weights.observation_moments, steps.observations)
        native = self.plan.native("network")
        features, _ = self.model.apply_torso(weights.params, steps.memories, seen, native=native)
        return Batch.of(features, native=native)


def _clipped(distribution: Distribution, actions: jax.Array) -> jax.Array:
    """Clip actions as the environment did, since a scout samples far beyond the bounds."""
    if not isinstance(distribution, Gaussian):
        return actions
    centre, radius = distribution.affine()
    felt = distribution.to_env(actions).reshape(actions.shape)
    return (felt - centre) / jnp.where(radius > 0, radius, 1.0)
