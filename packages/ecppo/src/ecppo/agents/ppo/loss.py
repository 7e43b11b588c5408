"""The loss on a minibatch of samples."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ecppo.agents.ppo.model import Model, Params
from ecppo.agents.ppo.samples import Samples
from ecppo.config.settings import Config
from ecppo.core.clipping import Schedule
from ecppo.kernels.objective import clipped_objective
from ecppo.kernels.rows import Batch

LOSS_METRICS = (
    "uncertainty",
    "clip_scale",
    "clip_fraction",
    "approx_kl",
    "entropy",
    "policy_loss",
    "value_loss",
)


def value_clip(config: Config) -> ArrayLike:
    """How far a value may move in one update before its loss goes flat."""
    return config.clip if config.value_clip else jnp.inf


def clipped_value_loss(
    values: jax.Array, old_values: jax.Array, advantages: jax.Array, clip: ArrayLike
) -> jax.Array:
    """Each head's error from its own λ-return, old value + advantage, with PPO's value clip."""
    change = values - old_values
    clipped = jnp.clip(change, -jnp.asarray(clip), clip)
    return 0.5 * jnp.mean(jnp.maximum((change - advantages) ** 2, (clipped - advantages) ** 2))


def minibatch_loss(
    params: Params, config: Config, model: Model, schedule: Schedule, batch: Batch, samples: Samples
) -> tuple[jax.Array, dict[str, jax.Array]]:
    log_probs, entropies = model.spaces.actions.log_prob_and_entropy(
        params.distribution, model.policy_outputs(params, batch, samples.masks), samples.actions
    )
    advantages = samples.advantages.T
    draws = None if samples.draw_advantages is None else samples.draw_advantages.T
    policy_loss, info = clipped_objective(
        log_probs,
        samples.log_probs,
        advantages if samples.policy_advantages is None else samples.policy_advantages.T,
        draws,
        config.clip,
        config.backend,
        schedule=schedule,
    )
    values = model.critic.heads(model.value_network, params.critic, batch)
    value_loss = clipped_value_loss(values, samples.old_values.T, advantages, value_clip(config))
    entropy = entropies.mean()
    loss = policy_loss + config.value_weight * value_loss - config.entropy_weight * entropy
    return loss, {
        "uncertainty": info.uncertainty.mean(),
        "clip_scale": info.clip_scale,
        "clip_fraction": info.clip_fraction,
        "approx_kl": info.approx_kl,
        "entropy": entropy,
        "policy_loss": policy_loss,
        "value_loss": value_loss,
    }
