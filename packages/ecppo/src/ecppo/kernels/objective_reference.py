"""The clipped objective in plain JAX is the specification of the native kernels."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ecppo.core.clipping import Schedule

_STD_EPSILON = 1e-8


class ObjectiveInfo(NamedTuple):
    """These diagnostics of one minibatch carry no gradient."""

    uncertainty: jax.Array
    """U [B] is the standard deviation over the normalised draws."""
    clip_scale: jax.Array
    """This is the mean of φ(U)."""
    clip_fraction: jax.Array
    """This is the share of ratios r outside 1 ± clip · φ(U)."""
    approx_kl: jax.Array
    """This is the mean of r - 1 - log r, an estimate of KL(old ‖ new)."""


def _scale(values: jax.Array) -> jax.Array:
    return jnp.std(values - values[0, 0]) + _STD_EPSILON


def reference_objective(
    log_prob: jax.Array,
    old_log_prob: jax.Array,
    advantages: jax.Array,
    draws: jax.Array,
    clip: jax.Array,
    schedule: Schedule,
) -> tuple[jax.Array, ObjectiveInfo]:
    """Compute `clipped_objective` for checked float32 arrays."""
    # Measured from one of their own, equal values centre to exactly 0 instead of to a rounding
    # error, which dividing by their spread would blow up.
    shifted = advantages - advantages[0, 0]
    advantage = (shifted.mean(axis=0) - shifted.mean()) / _scale(advantages)
    uncertainty = jnp.std(draws - draws[0], axis=0) / _scale(draws)
    clip_scale = schedule(uncertainty)
    width = clip * clip_scale
    # The comparison below would drop a NaN width, which has to reach the loss.
    advantage = jnp.where(jnp.isnan(width), jnp.nan, advantage)
    advantage, width = jax.lax.stop_gradient((advantage, width))

    log_ratio = log_prob - jax.lax.stop_gradient(old_log_prob)
    ratio = jnp.exp(jax.lax.stop_gradient(log_ratio))
    bounded = jnp.clip(ratio, 1 - width, 1 + width)
    # min(r·A, bounded·A), written so that a clipped ratio that overflows has gradient 0, not NaN.
    clipped = bounded * advantage < ratio * advantage
    surrogate = jnp.where(clipped, bounded, jnp.exp(jnp.where(clipped, 0.0, log_ratio))) * advantage

    info = ObjectiveInfo(
        uncertainty=uncertainty,
        clip_scale=jnp.mean(clip_scale),
        clip_fraction=jnp.mean(bounded != ratio, dtype=jnp.float32),
        approx_kl=jnp.mean(ratio - 1 - log_ratio),
    )
    return -surrogate.mean(), jax.lax.stop_gradient(info)
