"""One call of the kernel in csrc/objective computes the clipped objective."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from ecppo.core.clipping import SigmoidSchedule
from ecppo.kernels.objective_reference import ObjectiveInfo

_TARGET = "ecppo_clipped_objective"
_Arrays = tuple[jax.Array, ...]


def native_objective(
    log_prob: jax.Array,
    old_log_prob: jax.Array,
    advantages: jax.Array,
    draws: jax.Array,
    clip: jax.Array,
    schedule: SigmoidSchedule,
) -> tuple[jax.Array, ObjectiveInfo]:
    """Compute `clipped_objective` for checked float32 arrays. The handler must be registered."""
    # A buffer, since attributes are static. Both small buffers are laid out in arithmetic.h.
    coefficients = jnp.array(
        [clip, schedule.low, schedule.high, schedule.slope, schedule.midpoint], jnp.float32
    )
    per_sample = jax.ShapeDtypeStruct(log_prob.shape, jnp.float32)
    kernel = jax.ffi.ffi_call(
        _TARGET,
        (jax.ShapeDtypeStruct((4,), jnp.float32), per_sample, per_sample),
        vmap_method="broadcast_all",
    )
    inputs = jax.lax.stop_gradient((log_prob, old_log_prob, advantages, draws, coefficients))
    statistics, gradient, uncertainty = _varying_like(inputs, kernel(*inputs))
    loss, clip_scale, clip_fraction, approx_kl = statistics
    info = ObjectiveInfo(uncertainty, clip_scale, clip_fraction, approx_kl)
    log_ratio = log_prob - jax.lax.stop_gradient(old_log_prob)
    return _differentiable_loss(loss, gradient, log_ratio), info


def _varying_like(inputs: _Arrays, outputs: Sequence[jax.Array]) -> Sequence[jax.Array]:
    """Under `shard_map`, `ffi_call` types its results as equal on all devices. Correct that."""
    axes = {axis for array in inputs for axis in jax.typeof(array).manual_axis_type.varying}
    return jax.lax.pcast(outputs, tuple(sorted(axes, key=str)), to="varying") if axes else outputs


@jax.custom_jvp
def _differentiable_loss(loss: jax.Array, gradient: jax.Array, log_ratio: jax.Array) -> jax.Array:
    """Return `loss` as a function of `log_ratio` whose gradient the kernel has already computed."""
    return loss


@_differentiable_loss.defjvp
def _loss_jvp(primals: _Arrays, tangents: _Arrays) -> tuple[jax.Array, jax.Array]:
    _, gradient, log_ratio = primals
    tangent = jnp.sum(_differentiable_gradient(gradient, log_ratio) * tangents[-1])
    return _differentiable_loss(*primals), tangent


@jax.custom_jvp
def _differentiable_gradient(gradient: jax.Array, log_ratio: jax.Array) -> jax.Array:
    """Return `gradient`, whose entries are their own derivatives, as multiples of the ratio."""
    return gradient


@_differentiable_gradient.defjvp
def _gradient_jvp(primals: _Arrays, tangents: _Arrays) -> tuple[jax.Array, jax.Array]:
    gradient = _differentiable_gradient(*primals)
    return gradient, gradient * tangents[-1]
