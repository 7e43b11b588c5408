"""A Gaussian squashed into (-1, 1) by tanh, over a network's outputs [..., 2 · actions]."""

import math

import jax
import jax.numpy as jnp

# As in csrc/replay/sac.cc. An output of 0 is a standard deviation of about a half.
_LOWEST_LOG_STD, _LOG_STD_RANGE, _LOG_STD_OFFSET = -5.0, 6.0, 1.0
_LARGEST_ACTION = 1 - 1e-6


def sample(outputs: jax.Array, noise: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the actions for standard normal `noise`, and their log-density."""
    mean, log_std = _mean_and_log_std(outputs)
    unsquashed = mean + jnp.exp(log_std) * noise
    log_slope = 2 * (math.log(2) - unsquashed - jax.nn.softplus(-2 * unsquashed))
    log_density = -0.5 * (noise**2 + math.log(2 * math.pi)) - log_std - log_slope
    return jnp.tanh(unsquashed), log_density.sum(axis=-1)


def log_density(outputs: jax.Array, actions: jax.Array) -> jax.Array:
    """Return the log-density of actions in [-1, 1]. Those at a bound count as just inside it."""
    mean, log_std = _mean_and_log_std(outputs)
    unsquashed = jnp.arctanh(jnp.clip(actions, -_LARGEST_ACTION, _LARGEST_ACTION))
    return sample(outputs, (unsquashed - mean) * jnp.exp(-log_std))[1]


def _mean_and_log_std(outputs: jax.Array) -> tuple[jax.Array, jax.Array]:
    mean, raw = jnp.split(outputs, 2, axis=-1)
    return mean, _LOWEST_LOG_STD + _LOG_STD_RANGE * jax.nn.sigmoid(raw + _LOG_STD_OFFSET)
