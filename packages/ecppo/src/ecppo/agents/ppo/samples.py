"""From a rollout and its values to training samples."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ecppo.agents.ppo.model import Values
from ecppo.agents.ppo.rollout import Steps
from ecppo.config.settings import Config
from ecppo.core.advantages import generalised_advantages


class Samples(NamedTuple):
    """A row per step. A head's frozen offset cancels in its error, so `old_values` omits it."""

    actions: jax.Array
    masks: jax.Array | None
    log_probs: jax.Array
    old_values: jax.Array
    advantages: jax.Array
    draw_advantages: jax.Array | None
    policy_advantages: jax.Array | None = None
    """What the policy learns from, if not from the heads' `advantages`."""


def ends_for_good(config: Config, steps: Steps) -> jax.Array:
    """The steps after which no value counts."""
    bootstrap = config.time_limits == "bootstrap"
    return steps.terminated if bootstrap else steps.terminated | steps.truncated


def following_rows(config: Config, steps: Steps, by_row: jax.Array) -> jax.Array:
    """Of a number for each row of the rollout's store, the one [T, N] that each step led to."""
    by_step, length = by_row.reshape(-1, config.num_envs), config.rollout_steps
    if config.time_limits != "bootstrap":
        return by_step[1:]
    return jnp.where(steps.truncated, by_step[length + 1 :], by_step[1 : length + 1])


def advantages_of(config: Config, steps: Steps, row_values: jax.Array) -> jax.Array:
    """GAE for one value function, given at every row of the rollout's store."""
    return generalised_advantages(
        steps.rewards,
        row_values.reshape(-1, config.num_envs)[: config.rollout_steps + 1],
        following_rows(config, steps, row_values),
        ends_for_good(config, steps),
        steps.truncated,
        config.gamma,
        config.gae_lambda,
    ).ravel()


def make_samples(config: Config, steps: Steps, log_probs: jax.Array, values: Values) -> Samples:
    """Run GAE on each head and draw. `values` covers every row of the rollout's store."""
    size = config.batch_size
    advantages_of_each = jax.vmap(lambda rows: advantages_of(config, steps, rows), out_axes=1)
    actions, masks, log_probs = jax.tree.map(
        lambda by_step: by_step.reshape(size, *by_step.shape[2:]),
        (steps.actions, steps.masks, log_probs),
    )
    advantages = advantages_of_each(values.heads)
    return Samples(
        actions,
        masks,
        log_probs,
        values.trained[:, :size].T,
        advantages,
        None if values.draws is None else advantages_of_each(values.draws),
        jnp.where(only_waited(steps), 0.0, advantages) if config.scale_values else None,
    )


def only_waited(steps: Steps) -> jax.Array:
    """Whether every step cost the same, and no episode ended but by its time limit.

    The advantages are then the critic's errors and nothing else. A policy that follows them can
    lose its randomness before it has ever met the goal.
    """
    dearest = steps.rewards.min(where=steps.real, initial=jnp.inf)
    cheapest = steps.rewards.max(where=steps.real, initial=-jnp.inf)
    return (dearest == cheapest) & (cheapest < 0) & ~steps.terminated.any()


def explained_variance(steps: Steps, samples: Samples, values: Values) -> jax.Array:
    """Of the λ-returns, by the heads' mean before the update."""
    real = None if steps.idle is None else ~steps.idle.ravel()
    errors = samples.advantages.mean(axis=1)
    spread = (errors + values.heads[:, : len(errors)].mean(axis=0)).var(where=real)
    return jnp.where(spread > 0, 1 - errors.var(where=real) / spread, jnp.nan)
