"""A user's extra loss is a loss term that sees a minibatch and the networks' outputs."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ecppo.errors import UsageError
from ecppo.kernels.keys import standard_keys
from ecppo.kernels.rows import Batch
from ecppo.learning.additions import ExtraLoss, Sizes, checked_array, checked_metrics
from ecppo.learning.model import Model, Weights, masked, standardise
from ecppo.learning.state import Metrics
from ecppo.learning.terms import Minibatch
from ecppo.plugins import blame


class Steps(NamedTuple):
    """This minibatch of B steps is described in docs/algorithms.md."""

    observations: Batch
    next_observations: Batch
    masks: jax.Array | None
    actions: jax.Array
    log_probs: jax.Array
    rewards: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    advantages: jax.Array
    returns: jax.Array
    key: jax.Array
    spent: jax.Array


@dataclass(frozen=True)
class Outputs:
    """These network outputs for B observations are differentiable in the trained weights."""

    features: Batch
    policy: jax.Array
    """These are logits [B, size], -inf where an action is masked, or a Gaussian's means."""
    values: jax.Array
    """The values [B, H] are in the critic's unit."""
    log_probs: jax.Array | None
    """These are the log-probabilities [B] of the minibatch's own actions."""
    entropies: jax.Array
    _model: Model
    _weights: Weights

    def log_prob(self, actions: Any) -> jax.Array:
        """Return the log-probabilities of B environment actions, as `Policy.log_prob` does."""
        distribution = self._model.spaces.actions
        actions = checked_array(
            "actions", jnp.asarray(actions), (len(self.policy), *distribution.shape)
        )
        return distribution.env_log_prob(self._weights.params.distribution, self.policy, actions)

    def at(self, observations: Any, mask: jax.Array | None = None) -> "Outputs":
        """Evaluate the networks at some of the minibatch's observations, or at B raw ones."""
        model, weights = self._model, self._weights
        if model.memory_size:
            raise UsageError("outputs.at cannot tell the memory at other observations.")
        features = observations
        if not isinstance(observations, Batch):
            flat = model.spaces.flatten(observations)
            features = Batch.of(standardise(weights.observation_moments, flat))
        if len(features.shape) != 1:
            raise UsageError(f"outputs.at takes one axis of observations, not {features.shape}.")
        if model.torso is not None:
            features = Batch.of(model.torso.encode(weights.params.torso, features.as_stored()))
        policy = model.policy_outputs(weights, features, mask)
        distribution, params = model.spaces.actions, weights.params.distribution
        greedy = distribution.sample(params, policy, jnp.zeros_like(policy))
        _, entropies = distribution.log_prob_and_entropy(params, policy, greedy)
        values = model.values(weights, features).heads
        return Outputs(features, policy, values, None, entropies, model, weights)


def init_extra_loss(extra: ExtraLoss, sizes: Sizes, key: jax.Array) -> Any:
    with blame("the extra_loss's init(sizes, key)"):
        params = jax.tree.map(jnp.asarray, extra.init(sizes, standard_keys(key)))
    for path, leaf in jax.tree.leaves_with_path(params):
        if not jnp.issubdtype(leaf.dtype, jnp.floating):
            raise UsageError(
                f"the extra_loss's weights are trained, so they must be floating-point, but "
                f"params{jax.tree_util.keystr(path)} is {leaf.dtype}."
            )
    return jax.tree.map(jnp.float32, params)


@dataclass(frozen=True)
class ExtraTerm:
    """This is the loss of the term "extra", beside the terms "actor" and "critic"."""

    extra: ExtraLoss
    model: Model
    weights: Weights
    spent: Any

    def __call__(self, _: None, minibatch: Minibatch) -> tuple[jax.Array, Metrics]:
        with blame("the extra_loss"):
            result = self.extra.loss(minibatch.params.extra, *self._view(minibatch))
        loss, metrics = result if isinstance(result, tuple) and len(result) == 2 else (result, {})
        loss = checked_array("the extra_loss", loss, ())
        return loss, {"extra_loss": loss} | checked_metrics("extra_loss", metrics, "extra/")

    def _view(self, minibatch: Minibatch) -> tuple[Steps, Outputs]:
        model, trajectory, samples = self.model, minibatch.trajectory, minibatch.samples
        take, offsets = minibatch.take, 0.0 if samples.offsets is None else samples.offsets
        steps = Steps(
            observations=trajectory.observations.ravel()[minibatch.steps],
            next_observations=trajectory.next_observations.ravel()[minibatch.steps],
            masks=take(trajectory.masks),
            actions=take(trajectory.actions),
            log_probs=take(trajectory.log_probs),
            rewards=take(trajectory.rewards),
            terminated=take(trajectory.terminated),
            truncated=take(trajectory.truncated),
            advantages=samples.advantages,
            returns=samples.old_values + samples.advantages + offsets,
            key=standard_keys(minibatch.key),
            spent=self.spent,
        )
        policy = masked(minibatch.outputs["actor"][0], steps.masks)
        log_probs, entropies = model.spaces.actions.log_prob_and_entropy(
            minibatch.params.distribution, policy, steps.actions
        )
        values = minibatch.outputs["critic"][..., 0].T + offsets
        weights = self.weights._replace(params=minibatch.params)
        outputs = Outputs(minibatch.features, policy, values, log_probs, entropies, model, weights)
        return steps, outputs
