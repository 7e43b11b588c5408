"""All epochs and minibatches of one update."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from ecppo.agents.base import Metrics
from ecppo.agents.fused_update import can_fuse, fused_update
from ecppo.agents.ppo.loss import LOSS_METRICS, minibatch_loss
from ecppo.agents.ppo.minibatches import Minibatches
from ecppo.agents.ppo.model import Model, Params, Weights
from ecppo.agents.ppo.optimizers import Optimizer, OptimizerState
from ecppo.agents.ppo.rollout import Rollout
from ecppo.agents.ppo.samples import Samples
from ecppo.config.settings import Config
from ecppo.core.clipping import Schedule, SigmoidSchedule

# As in Stable-Baselines3 and Spinning Up, so that their values of target_kl carry over.
_KL_MARGIN = 1.5

Learning = tuple[Weights, OptimizerState]


@dataclass(frozen=True)
class Trainer:
    config: Config
    """With this update's learning rate and entropy weight, and the objective's backend."""
    model: Model
    schedule: Schedule
    optimizer: Optimizer
    native: bool
    """Whether the networks run on the kernel."""

    def optimise(
        self, key: jax.Array, learning: Learning, rollout: Rollout, samples: Samples
    ) -> tuple[Learning, Metrics]:
        """The metrics are means over the minibatches."""
        minibatches = Minibatches(self.config, self.model, rollout)
        orders = minibatches.shuffled(key, native=self.native)
        (weights, (adam, _)), target = learning, self.config.target_kl
        limit = jnp.inf if target is None else _KL_MARGIN * target
        if (
            adam is not None
            and type(self.schedule) is SigmoidSchedule
            and can_fuse(self.model, weights.params, rollout.store)
        ):
            parts = self.config, self.model, self.schedule, limit
            weights, adam, metrics = fused_update(
                *parts, (weights, adam), rollout.store, samples, orders
            )
            if target is None:
                del metrics["optimizer_steps"]
            return (weights, OptimizerState(adam, None)), metrics

        def step(learning: Learning, minibatch: jax.Array) -> tuple[Learning, Metrics]:
            return self._step(learning, minibatches, minibatch, samples)

        if target is not None:
            return self._until_target_kl(step, learning, orders, limit)
        learning, metrics = jax.lax.scan(step, learning, orders)
        return learning, jax.tree.map(jnp.mean, metrics)

    def _step(
        self, learning: Learning, minibatches: Minibatches, minibatch: jax.Array, samples: Samples
    ) -> tuple[Learning, Metrics]:
        (weights, optimizer_state), model, rows = learning, self.model, minibatches.rows(minibatch)
        chosen = jax.tree.map(lambda x: x.at[rows].get(mode="promise_in_bounds"), samples)

        def loss_of(params: Params) -> tuple[jax.Array, Any]:
            batch = minibatches.batch(params, minibatch)
            loss, metrics = minibatch_loss(params, self.config, model, self.schedule, batch, chosen)
            return loss, (metrics, batch)

        gradients, (metrics, batch) = jax.grad(loss_of, has_aux=True)(weights.params)
        params, optimizer_state = self.optimizer.step(weights.params, gradients, optimizer_state)
        critic_state = model.critic.after_step(
            model.value_network, params.critic, weights.critic_state, batch
        )
        weights = weights._replace(params=params, critic_state=critic_state)
        return (weights, optimizer_state), metrics

    def _until_target_kl(
        self, step: Any, learning: Learning, orders: jax.Array, limit: Any
    ) -> tuple[Learning, Metrics]:
        """The minibatch that finds the policy too far gone is measured, but takes no step."""

        def advance(carry: Any) -> Any:
            learning, sums, measured, _ = carry
            stepped, metrics = step(learning, orders[measured])
            too_far = metrics["approx_kl"] > limit
            learning = jax.lax.cond(too_far, lambda: learning, lambda: stepped)
            return learning, jax.tree.map(jnp.add, sums, metrics), measured + 1, too_far

        sums = {name: jnp.float32(0) for name in LOSS_METRICS}
        learning, sums, measured, too_far = jax.lax.while_loop(
            lambda carry: (carry[2] < len(orders)) & ~carry[3],
            advance,
            (learning, sums, jnp.int32(0), jnp.bool_(False)),
        )
        means = {name: total / measured for name, total in sums.items()}
        return learning, means | {"optimizer_steps": jnp.float32(measured - too_far)}
