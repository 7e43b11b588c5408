"""This is proximal policy optimisation (Schulman et al., 2017), from top to bottom.

A critic with several draws and a φ other than 1 make it Epistemic Clipping PPO. The update kernel
computes a loss that is marked `on_the_kernel`: remove that mark if you edit one.
"""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ecppo.agents.assembly import build_actor_critic
from ecppo.agents.base import Ending
from ecppo.agents.on_policy import OnPolicy
from ecppo.agents.plain import Clone
from ecppo.agents.ppo.cloning import cloned_weights
from ecppo.agents.ppo.diagnostics import explained_variance, no_signal_warning, saturation_warning
from ecppo.agents.ppo.settings import PpoSettings
from ecppo.agents.stalls import FinalActions, bounds_warning
from ecppo.core.clipping import Schedule, SigmoidSchedule
from ecppo.core.distributions import Distribution, Gaussian
from ecppo.core.reductions import flat
from ecppo.kernels.objective import clipped_objective
from ecppo.learning.additions import ExtraLoss, as_addition
from ecppo.learning.extra_loss import ExtraTerm
from ecppo.learning.kernel_losses import POLICY_KERNEL, VALUE_KERNEL, on_the_kernel
from ecppo.learning.model import ActorCritic, Weights, masked
from ecppo.learning.state import Metrics, State
from ecppo.learning.terms import LossTerm, Minibatch, Samples, checked_samples, weighted
from ecppo.learning.trajectory import Along, Trajectory

_MIN_ENTROPY, _SHRINKAGE = 0.01, 0.8


class Ppo(OnPolicy):
    """This is the built-in agent. For a variant, override `targets` and give the class as `agent`.

    A variant keeps the native kernels. It has the settings and defaults of "ppo", and more if it
    defines a `Settings` that subclasses `Ppo.Settings`.

    Example:
        >>> class OnlyGoodNews(Ppo):
        ...     def targets(self, trajectory, values):
        ...         samples = super().targets(trajectory, values)
        ...         return samples._replace(policy_weights=samples.advantages.mean(axis=-1) > 0)
        >>> ecppo.train("Catch-bsuite", agent=OnlyGoodNews, steps=8192).backend["update"]
        'native'
    """

    Settings = PpoSettings
    config: PpoSettings

    def init_weights(self, key: jax.Array) -> Weights:
        weights = super().init_weights(key)
        widened = jax.tree.map(
            lambda log_std: log_std + jnp.log(self.config.initial_std), weights.params.distribution
        )
        return weights._replace(params=weights.params._replace(distribution=widened))

    def start_as(self, weights: Weights, clone: Clone) -> Weights:
        return cloned_weights(weights, clone, self.spaces.actions)

    def _improve(
        self, state: State, trajectory: Trajectory, budget: jax.Array
    ) -> tuple[State, Metrics]:
        remaining = jnp.maximum(1 - state.update / budget, 0)
        state, trajectory, values, metrics = self._scale_and_value(state, trajectory, remaining)
        state, loss_metrics = self._fit(state, trajectory, values, remaining)
        return state, metrics | loss_metrics

    def _fit(
        self, state: State, trajectory: Trajectory, values: Along, remaining: jax.Array
    ) -> tuple[State, Metrics]:
        fit = self._epoch_by_epoch if self.config.recompute_advantages else self._all_epochs
        return fit(state, trajectory, values, remaining)

    def _all_epochs(
        self, state: State, trajectory: Trajectory, values: Along, remaining: jax.Array
    ) -> tuple[State, Metrics]:
        samples = checked_samples(self.targets(trajectory, values), values.before.heads.shape)
        state, metrics = self._train(state, trajectory, samples, remaining)
        explained = explained_variance(trajectory, values.before.heads, samples.advantages)
        return state, metrics | {"explained_variance": explained}

    def _epoch_by_epoch(
        self, state: State, trajectory: Trajectory, values: Along, remaining: jax.Array
    ) -> tuple[State, Metrics]:
        """Each epoch learns from the values of the critic that the one before it left."""
        once = dataclasses.replace(self, config=dataclasses.replace(self.config, epochs=1))

        def epoch(carry: tuple[State, Along], _: None) -> tuple[tuple[State, Along], Metrics]:
            after, metrics = once._all_epochs(carry[0], trajectory, carry[1], remaining)
            values = trajectory.along(functools.partial(self._model.values, after.weights))
            return (after._replace(update=state.update), values), metrics

        (last, _), by_epoch = jax.lax.scan(epoch, (state, values), length=self.config.epochs)
        metrics = jax.tree.map(jnp.mean, by_epoch)
        metrics["explained_variance"] = by_epoch["explained_variance"][0]
        if "optimizer_steps" in metrics:
            metrics["optimizer_steps"] = by_epoch["optimizer_steps"].sum()
        return last._replace(update=state.update + 1), metrics

    def targets(self, trajectory: Trajectory, values: Along) -> Samples:
        """Estimate advantages, by GAE on each of the critic's heads and draws.

        Args:
            trajectory: T steps of N environments, with rewards in the critic's unit.
            values: `values.before.heads` and `values.after.heads`, [T, N, H], are the values of
                the observations that each step acted on and led to.

        Returns:
            A named tuple of arrays [T, N, ...], which `_replace` changes.
        """
        gae = functools.partial(trajectory.gae, config=self.config)
        advantages = gae(values.before.heads, values.after.heads)
        samples = Samples(
            old_values=values.before.trained,
            advantages=advantages,
            draw_advantages=jax.tree.map(gae, values.before.draws, values.after.draws),
            offsets=values.before.heads - values.before.trained,
        )
        if (decay := self.config.value_lambda) is not None:
            for_critic = gae(values.before.heads, values.after.heads, decay=decay)
            samples = samples._replace(advantages=for_critic, policy_advantages=advantages)
        if not self.config.scale_values:
            return samples
        informative = jnp.where(has_no_reward_signal(trajectory), 0.0, advantages)
        return samples._replace(policy_advantages=informative)

    def _loss_terms(self, weights: Weights, remaining: Any) -> list[LossTerm]:
        config, model = self.config, self._model
        entropy_weight = config.entropy_weight
        if (final := config.final_entropy_weight) is not None:
            entropy_weight = final + (entropy_weight - final) * remaining
        policy_loss = PolicyLoss(
            self.spaces.actions,
            config.clip,
            self._schedule,
            entropy_weight,
            "native" if self.plan.native("objective") else "reference",
        )
        value_loss = ValueLoss(config.value_weight, config.clip if config.value_clip else jnp.inf)
        terms = [
            LossTerm("actor", model.actor, policy_loss),
            LossTerm("critic", model.value_network, value_loss, model.critic),
        ]
        if (extra := self._extra_loss) is not None:
            terms.append(LossTerm("extra", None, ExtraTerm(extra, model, weights, 1 - remaining)))
        return terms

    @functools.cached_property
    def _model(self) -> ActorCritic:
        return build_actor_critic(self.config, self.parts, self.spaces)

    @property
    def _schedule(self) -> Schedule:
        config = self.config
        if config.schedule == "constant":
            return SigmoidSchedule(low=1.0, high=1.0)
        if config.schedule == "sigmoid":
            return SigmoidSchedule(
                config.phi_low, config.phi_high, config.phi_slope, config.phi_midpoint
            )
        return self.parts.get(config, "schedule")

    @property
    def _extra_loss(self) -> ExtraLoss | None:
        return as_addition("extra_loss", self.parts.get(self.config, "extra_loss"), ExtraLoss)

    @property
    def _target_kl(self) -> Any:
        return self.config.target_kl

    def keep_plastic(self, state: State, metrics: Metrics) -> State:
        # Saturated logits try no other action, and have no gradient to come back, so they shrink.
        if isinstance(self.spaces.actions, Gaussian) or self.config.has_own_network:
            return state
        is_saturated = (metrics["entropy"] < _MIN_ENTROPY) & (self.config.learning_rate > 0)
        factor, params = jnp.where(is_saturated, _SHRINKAGE, 1.0), state.weights.params
        actor = [*params.actor[:-1], jax.tree.map(lambda x: factor * x, params.actor[-1])]
        return state._replace(weights=state.weights._replace(params=params._replace(actor=actor)))

    def advice(self, metrics: dict[str, np.ndarray], ending: Ending) -> list[str]:
        def final_actions(position: int) -> FinalActions:
            return FinalActions.of(self, *ending(position))

        if warning := bounds_warning(
            self, metrics, final_actions
        ):  # It explains the other symptoms.
            return [warning]
        warning = no_signal_warning(self.config, metrics, lambda at: final_actions(at).is_uniform())
        # Without a signal φ is beside the point.
        warning = warning or saturation_warning(self.config, metrics)
        return [*super().advice(metrics, ending), *([warning] if warning else [])]


@dataclass(frozen=True)
class PolicyLoss:
    """The loss is -mean(min(r·A, clip(r, 1 ± c·φ(U))·A)), less a bonus for entropy."""

    distribution: Distribution
    clip: ArrayLike
    schedule: Schedule
    entropy_weight: ArrayLike
    backend: str

    @on_the_kernel(POLICY_KERNEL)
    def __call__(self, outputs: jax.Array, minibatch: Minibatch) -> tuple[jax.Array, Metrics]:
        samples, trajectory = minibatch.samples, minibatch.trajectory
        log_probs, entropies = self.distribution.log_prob_and_entropy(
            minibatch.params.distribution,
            masked(outputs[0], minibatch.take(trajectory.masks)),
            minibatch.take(trajectory.actions),
        )
        own, draws = samples.policy_advantages, samples.draw_advantages
        surrogate, info = clipped_objective(
            weighted(log_probs, samples.policy_weights),
            minibatch.take(trajectory.log_probs),
            (samples.advantages if own is None else own).T,
            None if draws is None else draws.T,
            self.clip,
            self.backend,
            schedule=self.schedule,
        )
        entropy = weighted(entropies, samples.policy_weights).mean()
        return surrogate - self.entropy_weight * entropy, {
            "uncertainty": info.uncertainty.mean(),
            "clip_scale": info.clip_scale,
            "clip_fraction": info.clip_fraction,
            "approx_kl": info.approx_kl,
            "entropy": entropy,
            "policy_loss": surrogate,
        }


@dataclass(frozen=True)
class ValueLoss:
    """The loss is half of each head's squared error from its λ-return, old value + advantage."""

    weight: float
    clip: ArrayLike = jnp.inf
    """A value's loss goes flat once it has moved this far in one update."""

    @on_the_kernel(VALUE_KERNEL)
    def __call__(self, outputs: jax.Array, minibatch: Minibatch) -> tuple[jax.Array, Metrics]:
        samples = minibatch.samples
        change = weighted(outputs[..., 0], samples.value_weights) - samples.old_values.T
        clipped, wanted = jnp.clip(change, -jnp.asarray(self.clip), self.clip), samples.advantages.T
        loss = 0.5 * jnp.mean(jnp.maximum((change - wanted) ** 2, (clipped - wanted) ** 2))
        return self.weight * loss, {"value_loss": loss}


def has_no_reward_signal(trajectory: Trajectory) -> jax.Array:
    """Detect a rollout with a constant negative reward, no termination and equal returns.

    The advantages are then the critic's errors and nothing else. A policy that follows them can
    lose its randomness before it has ever met the goal.
    """
    min_reward, max_reward = trajectory.reward_range()
    # A short rollout may hold no end, though the episodes before it did differ.
    returns = flat(trajectory.outcomes.last_returns)
    known = flat(trajectory.real) & (returns != 0)
    worst, best = returns.min(where=known, initial=0), returns.max(where=known, initial=-jnp.inf)
    are_alike = best - worst <= -1e-4 * worst
    return (
        (min_reward == max_reward)
        & (max_reward < 0)
        & are_alike
        & ~flat(trajectory.terminated).any()
    )
