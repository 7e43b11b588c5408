"""From a rollout to training samples, and the loss on a minibatch of them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ecppo.agents.ppo.model import Model, Params, Values
from ecppo.agents.ppo.rollout import Rollout
from ecppo.config.settings import Config
from ecppo.core.advantages import generalised_advantages
from ecppo.core.clipping import Schedule
from ecppo.kernels.objective import clipped_objective
from ecppo.kernels.rows import Batch


class Samples(NamedTuple):
    """A row per step. A head's frozen offset cancels in its error, so `old_values` omits it."""

    actions: jax.Array
    log_probs: jax.Array
    old_values: jax.Array
    advantages: jax.Array
    draw_advantages: jax.Array | None


def make_samples(config: Config, rollout: Rollout, values: Values) -> Samples:
    """Run GAE on each head and draw. `values` covers every row of the rollout's store."""
    size, length = config.batch_size, config.rollout_steps
    bootstrap = config.time_limits == "bootstrap"
    terminated = rollout.terminated if bootstrap else rollout.terminated | rollout.truncated

    def advantages_of(row_values: jax.Array) -> jax.Array:
        by_step = row_values.reshape(-1, config.num_envs)
        return generalised_advantages(
            rollout.rewards,
            by_step[: length + 1],
            by_step[length + 1 :] if bootstrap else by_step[1:],
            terminated,
            rollout.truncated,
            config.gamma,
            config.gae_lambda,
        ).reshape(size)

    advantages_of_each = jax.vmap(advantages_of, out_axes=1)
    return Samples(
        rollout.actions.reshape(size, *rollout.actions.shape[2:]),
        rollout.log_probs.reshape(size),
        values.trained[:, :size].T,
        advantages_of_each(values.heads),
        None if values.draws is None else advantages_of_each(values.draws),
    )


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
        params.distribution, model.policy_outputs(params, batch), samples.actions
    )
    advantages = samples.advantages.T
    draws = None if samples.draw_advantages is None else samples.draw_advantages.T
    policy_loss, info = clipped_objective(
        log_probs,
        samples.log_probs,
        advantages,
        draws,
        config.clip,
        config.backend,
        schedule=schedule,
    )
    values = model.critic.heads(model.value_network, params.critic, batch)
    value_loss = clipped_value_loss(values, samples.old_values.T, advantages, config.clip)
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
