"""The trainer runs epochs, minibatches and the optimiser for any list of loss terms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ecppo.learning.fused import learn_on_the_kernel
from ecppo.learning.minibatches import Minibatches
from ecppo.learning.optimizers import Optimizer
from ecppo.learning.plan import Plan
from ecppo.learning.settings import OnPolicySettings
from ecppo.learning.state import Metrics
from ecppo.learning.terms import Learning, LossTerm, Minibatch, Samples, take
from ecppo.learning.trajectory import Trajectory
from ecppo.networks.torso import Torso

# As in Stable-Baselines3 and Spinning Up, so that their values of target_kl carry over.
_KL_MARGIN = 1.5

_Step = Callable[[Learning, Any], tuple[Learning, Metrics]]


@dataclass(frozen=True)
class Trainer:
    config: OnPolicySettings
    plan: Plan
    terms: Sequence[LossTerm]
    optimizer: Optimizer
    torso: Torso | None = None
    """A torso is trained as the parameters' `torso`. Without one, the features are fixed."""
    target_kl: Any = None

    def learn(
        self, key: jax.Array, learning: Learning, trajectory: Trajectory, samples: Samples
    ) -> tuple[Learning, Metrics]:
        """Train on one trajectory, and return the metrics' means over the minibatches."""
        minibatches = Minibatches(self.config, self.torso, trajectory, self.plan.native("network"))
        orders = minibatches.shuffled(key)
        target = self.target_kl
        limit = jnp.inf if target is None else _KL_MARGIN * target
        if self.plan.native("update"):
            learning, metrics = learn_on_the_kernel(
                self.terms, self.optimizer, limit, learning, minibatches, samples, orders
            )
            if target is None:
                del metrics["optimizer_steps"]
            return learning, metrics

        def step(learning: Learning, inputs: Any) -> tuple[Learning, Metrics]:
            return self._step(learning, minibatches, samples, *inputs)

        inputs = orders, jax.random.split(jax.random.fold_in(key, 2**31 + 1), len(orders))
        if target is not None:
            return _until_kl_limit(step, learning, inputs, limit)
        learning, metrics = jax.lax.scan(step, learning, inputs)
        return learning, jax.tree.map(jnp.mean, metrics)

    def _step(
        self,
        learning: Learning,
        minibatches: Minibatches,
        samples: Samples,
        order: jax.Array,
        key: jax.Array,
    ) -> tuple[Learning, Metrics]:
        steps, states = minibatches.steps(order), learning.critic_states
        data = take(samples, steps), minibatches.trajectory, steps, key

        def total_loss(params: Any) -> tuple[Any, Any]:
            features = minibatches.features(params, order)
            outputs: Any = {term.name: term.outputs(params, features) for term in self.terms}
            minibatch = Minibatch(params, features, outputs, *data)
            results = [term.loss(outputs[term.name], minibatch) for term in self.terms]
            metrics = {name: value for _, own in results for name, value in own.items()}
            return sum(loss for loss, _ in results), (metrics, features)

        gradients, (metrics, features) = jax.grad(total_loss, has_aux=True)(learning.params)
        if "extra_loss" in metrics:
            gradients, metrics = _zero_nonfinite(gradients, metrics)
        params, optimizer_state = self.optimizer.step(
            learning.params, gradients, learning.optimizer, native=self.plan.native("adam")
        )
        stepped = {
            name: critic.after_step(network, getattr(params, name), states[name], features)
            for name, network, _, critic in self.terms
            if critic is not None and network is not None
        }
        return Learning(params, optimizer_state, states | stepped), metrics


def _zero_nonfinite(gradients: Any, metrics: Metrics) -> tuple[Any, Metrics]:
    """Move a NaN from the gradients to the extra loss's metric, so that it tells whose it was."""
    # On a CPU, XLA vectorises a dot product but not a sum.
    leaves = jax.tree.leaves(gradients)
    is_finite = jnp.isfinite(sum(jnp.vdot(x, x, preferred_element_type="f4") for x in leaves))
    kept = jax.tree.map(lambda leaf: jnp.where(is_finite, leaf, 0.0), gradients)
    return kept, metrics | {"extra_loss": jnp.where(is_finite, metrics["extra_loss"], jnp.nan)}


def _until_kl_limit(
    step: _Step, learning: Learning, inputs: tuple[jax.Array, jax.Array], limit: ArrayLike
) -> tuple[Learning, Metrics]:
    """Step until a minibatch's KL exceeds `limit`. That one is measured, but takes no step."""
    orders, keys = inputs
    step = jax.jit(step, inline=True)  # So that it is traced once, for its metrics' names too.

    def advance(carry: Any) -> Any:
        learning, sums, measured, _ = carry
        stepped, metrics = step(learning, (orders[measured], keys[measured]))
        too_far = metrics["approx_kl"] > limit
        learning = jax.lax.cond(too_far, lambda: learning, lambda: stepped)
        return learning, jax.tree.map(jnp.add, sums, metrics), measured + 1, too_far

    sums = dict.fromkeys(jax.eval_shape(step, learning, (orders[0], keys[0]))[1], jnp.float32(0))
    learning, sums, measured, too_far = jax.lax.while_loop(
        lambda carry: (carry[2] < len(orders)) & ~carry[3],
        advance,
        (learning, sums, jnp.int32(0), jnp.bool_(False)),
    )
    means = {name: total / measured for name, total in sums.items()}
    return learning, means | {"optimizer_steps": jnp.float32(measured - too_far)}
