"""PQN (Gallici et al., 2024) is Q(λ) on fresh rollouts, without replay or a target network.

With an ensemble, each head backs up its own values and has its own frozen prior, so the heads are
draws from an epistemic Bellman operator.
"""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ecppo.agents.assembly import model_fields
from ecppo.agents.on_policy import OnPolicy
from ecppo.agents.plain import PlainPolicy
from ecppo.agents.pqn.model import QModel
from ecppo.agents.pqn.settings import PqnSettings
from ecppo.core.distributions import Categorical
from ecppo.core.reductions import flat
from ecppo.errors import UsageError
from ecppo.learning.collect import Collector
from ecppo.learning.kernel_losses import Q_KERNEL, on_the_kernel
from ecppo.learning.model import Weights
from ecppo.learning.rewards import unit_or_one
from ecppo.learning.state import Metrics, State
from ecppo.learning.terms import LossTerm, Minibatch, Samples, weighted
from ecppo.learning.trajectory import Along, Trajectory

# Noise of this size hides any difference between values, but leaves a masked action's at -inf.
_OVERRIDING_NOISE = 1e30
# A geometric decay can never reach 0, so it aims for at least this.
_MIN_EPSILON = 1e-3


class Pqn(OnPolicy):
    Settings = PqnSettings
    config: PqnSettings
    # In units of a whole return, the gaps between actions would be smaller than Adam's steps.
    _unit_is_a_reward = True

    def _improve(
        self, state: State, trajectory: Trajectory, budget: jax.Array
    ) -> tuple[State, Metrics]:
        remaining = jnp.maximum(1 - state.update / budget, 0)
        state, trajectory, values, metrics = self._scale_and_value(state, trajectory, remaining)
        samples = self._targets(trajectory, values)
        taken = select_actions(values.before.heads, trajectory.actions[..., None])
        spread = unit_or_one(state.weights.value_unit) * flat(taken.std(axis=-1)).mean()
        metrics |= {"epsilon": self._epsilon(state.update, budget), "value_spread": spread}
        state, loss_metrics = self._train(state, trajectory, samples, remaining)
        return state, metrics | loss_metrics

    def _targets(self, trajectory: Trajectory, values: Along) -> Samples:
        """Compute G = r + γ·((1 - λ)·V(s') + λ·G'), which is V(s) plus GAE on V, for V = max Q."""
        config, final_masks = self.config, trajectory.final_masks
        before = greedy_values(values.before.heads, trajectory.masks, double=config.double_q)
        after = greedy_values(values.after.heads, final_masks, double=config.double_q)
        if final_masks is not None:
            # Masked actions' values are never trained, so without a mask V(s) stands in for V(s').
            after = jnp.where(final_masks.any(axis=-1, keepdims=True), after, before)
        returns = before + trajectory.gae(before, after, config)
        trained, heads = (
            select_actions(q, trajectory.actions[..., None]) for q in values.before[:2]
        )
        return Samples(old_values=trained, advantages=returns - heads)

    def _loss_terms(self, weights: Weights, remaining: Any) -> list[LossTerm]:
        return [LossTerm("critic", self._model.value_network, QLoss())]

    def act(
        self, weights: Any, memory: Any, observations: jax.Array, mask: Any, key: jax.Array | None
    ) -> tuple[jax.Array, Any]:
        batch, memory = self._torso_features(weights, memory, observations)
        values = self._model.policy_outputs(weights, batch, mask)
        if key is not None:
            values += epsilon_noise(key, values.shape, self.config.final_epsilon)
        return self.spaces.actions.to_env(jnp.int32(values.argmax(axis=-1))), memory

    def values(
        self, weights: Weights, memory: Any, observations: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        return self.masked_values(weights, memory, observations, None)

    def masked_values(
        self, weights: Weights, memory: Any, observations: jax.Array, mask: Any
    ) -> tuple[jax.Array, jax.Array]:
        heads = self._model.values(
            weights, self._torso_features(weights, memory, observations)[0]
        ).heads
        draws = unit_or_one(weights.value_unit) * greedy_values(heads, mask, double=False)
        return draws.mean(axis=-1), draws

    def log_prob(
        self, weights: Any, memory: Any, observations: jax.Array, mask: Any, actions: jax.Array
    ) -> jax.Array:
        batch, _ = self._torso_features(weights, memory, observations)
        values = self._model.policy_outputs(weights, batch, mask)
        epsilon = self.config.final_epsilon
        allowed = ~jnp.isneginf(values)
        greedy = jax.nn.one_hot(values.argmax(axis=-1), values.shape[-1])
        probabilities = (1 - epsilon) * greedy + epsilon * allowed / allowed.sum(
            axis=-1, keepdims=True
        )
        return self.spaces.actions.env_log_prob({}, jnp.log(probabilities), actions)

    @functools.cached_property
    def _model(self) -> QModel:
        if not isinstance(self.spaces.actions, Categorical):
            raise UsageError(
                "pqn needs one choice among discrete actions. For continuous actions or several "
                "choices, use agent ppo or ensemble."
            )
        return QModel(
            **model_fields(self.config, self.parts, self.spaces, self.spaces.actions.size)
        )

    def _collector(self, budget: Any) -> Collector:
        def noise(key: jax.Array, shape: tuple[int, ...], update: jax.Array) -> jax.Array:
            size = self.spaces.actions.size
            return epsilon_noise(key, (*shape, size), self._epsilon(update, budget))

        model = dataclasses.replace(self._model, thompson=self.config.thompson)
        return Collector(self.config, model, self.plan, noise=noise)

    def _epsilon(self, update: jax.Array, budget: ArrayLike) -> jax.Array:
        final, span = self.config.final_epsilon, self.config.epsilon_span * budget
        falling = final + (1 - final) * (1 - update / span)
        if self.config.epsilon_decay == "geometric":
            falling = jnp.maximum(final, _MIN_EPSILON) ** (update / span)
        return jnp.where(update < span, falling, final)

    def export(self, weights: Weights, *, with_value: bool) -> PlainPolicy:
        return super().export(weights, with_value=True)._replace(with_value=with_value)


@dataclass(frozen=True)
class QLoss:
    """The loss is half of each head's squared error at the action that was taken."""

    @on_the_kernel(Q_KERNEL)
    def __call__(self, outputs: jax.Array, minibatch: Minibatch) -> tuple[jax.Array, Metrics]:
        samples, actions = minibatch.samples, minibatch.take(minibatch.trajectory.actions)
        taken = jnp.sum(outputs * jax.nn.one_hot(actions, outputs.shape[-1]), axis=-1)
        targets = (samples.old_values + samples.advantages).T
        errors = weighted(taken, samples.value_weights) - targets
        loss = 0.5 * jnp.mean(errors**2)
        return loss, {"value_loss": loss}


def epsilon_noise(key: jax.Array, shape: tuple[int, ...], epsilon: ArrayLike) -> jax.Array:
    """Draw noise that makes the argmax of values [..., actions] ε-greedy when added to them."""
    uniform = jax.random.uniform(key, (*shape[:-1], shape[-1] + 1), jnp.float32)
    return jnp.where(uniform[..., :1] < epsilon, _OVERRIDING_NOISE * uniform[..., 1:], 0.0)


def greedy_values(values: jax.Array, mask: Any, *, double: bool) -> jax.Array:
    """Return each head's value of the best action, which the next head picks if `double`."""
    allowed = values if mask is None else jnp.where(mask[..., None], values, -jnp.inf)
    if not double:
        return allowed.max(axis=-2)
    return select_actions(values, jnp.roll(allowed.argmax(axis=-2), -1, axis=-1))


def select_actions(values: jax.Array, actions: jax.Array) -> jax.Array:
    """Select the values [..., actions, H] of `actions` [..., H or 1]."""
    chosen = actions[..., None, :] == jnp.arange(values.shape[-2])[:, None]
    return jnp.sum(jnp.where(chosen, values, 0.0), axis=-2)
