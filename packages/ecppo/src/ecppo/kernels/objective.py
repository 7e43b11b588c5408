"""`clipped_objective` checks its arguments, then runs the native or the reference op."""

import contextlib
import functools
import logging
import math
import reprlib
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ecppo.core.clipping import Schedule, SigmoidSchedule
from ecppo.errors import UsageError
from ecppo.kernels.backend import choose, default_platform
from ecppo.kernels.objective_native import native_objective
from ecppo.kernels.objective_reference import ObjectiveInfo, reference_objective

__all__ = ["ObjectiveInfo", "clipped_objective"]
_MOST_SAMPLES_ON_CUDA = 8192


def clipped_objective(
    log_prob: ArrayLike,
    old_log_prob: ArrayLike,
    advantages: ArrayLike,
    draws: ArrayLike | None = None,
    clip: ArrayLike = 0.2,
    backend: str = "auto",
    *,
    schedule: Schedule | None = None,
) -> tuple[jax.Array, ObjectiveInfo]:
    """Compute the policy loss of Epistemic Clipping PPO on one minibatch of B samples, in float32.

        loss = -mean(min(r·A, clip(r, 1 - c·φ(U), 1 + c·φ(U))·A)),  r = exp(log π - log π_old)

    This is the supplement's Algorithm 4. `advantages` and `draws` are each normalised by their own
    joint mean and standard deviation. A is then the mean over heads, and U the standard deviation
    over draws. Only `log_prob` takes a gradient. A NaN in any array gives a NaN loss.

    Args:
        log_prob: log π of the actions taken, [B].
        old_log_prob: the same under the policy that took them, [B].
        advantages: one row per value head, [H, B], not yet normalised.
        draws: one row of advantages per posterior draw, [K, B]; by default `advantages`.
        clip: the clip range c, a positive scalar that may be traced.
        backend: "native", "reference", or "auto" for the kernel wherever it loads and is quicker.
        schedule: φ; by default the paper's `SigmoidSchedule()`. Any other kind of callable maps
            U [B] to φ [B] and runs on the reference backend.

    Returns:
        The scalar loss, and a named tuple of `uncertainty` (U, [B]), `clip_scale` (mean φ),
        `clip_fraction` (the share of ratios outside 1 ± c·φ) and `approx_kl`.

    Raises:
        UsageError: For a wrong shape, a bad `clip` or schedule that is not traced, or "native"
            without a kernel.

    Example:
        >>> log_ratio = jnp.log(jnp.array([1.5, 0.7, 1.1, 1.0]))
        >>> advantages = jnp.array([[1, -1, 2, 0.5], [1.2, -3, 2, -0.5], [0.8, 1, 2, 0]])
        >>> loss, info = clipped_objective(log_ratio, jnp.zeros(4), advantages)
        >>> print(f"{loss:.4f} {info.uncertainty[1]:.4f}")
        -0.0876 1.1649
    """
    log_prob = _as_float32("log_prob", log_prob)
    old_log_prob = _as_float32("old_log_prob", old_log_prob)
    advantages = _as_float32("advantages", advantages)
    draws = advantages if draws is None else _as_float32("draws", draws)
    schedule = SigmoidSchedule() if schedule is None else schedule
    _check_shapes(log_prob, old_log_prob, advantages, draws)
    _check_scalar("clip", clip, positive=True)
    _check_schedule(schedule, log_prob.shape)
    arrays = (log_prob, old_log_prob, advantages, draws, _as_float32("clip", clip))

    choice = choose("objective", backend)
    # Not isinstance: a subclass may compute another φ than the kernel's.
    if type(schedule) is SigmoidSchedule and not size_obstacle(log_prob.size, backend):
        if choice.native:
            return native_objective(*arrays, schedule)
        if backend == "auto":
            _report_fallback(choice.reason)
    return reference_objective(*arrays, lambda u: jnp.asarray(schedule(u), jnp.float32))


def size_obstacle(samples: int, backend: str) -> str | None:
    """The CUDA kernel gives a minibatch one block, and XLA spreads a large one over the card."""
    if backend == "auto" and samples > _MOST_SAMPLES_ON_CUDA and default_platform() == "cuda":
        return f"XLA is quicker on a GPU past {_MOST_SAMPLES_ON_CUDA:,} samples in a minibatch"
    return None


@functools.cache
def _report_fallback(reason: str) -> None:
    logging.getLogger(__name__).warning("clipped_objective runs in plain JAX: %s.", reason)


def _as_float32(name: str, value: Any) -> jax.Array:
    with contextlib.suppress(TypeError, ValueError):
        if not jnp.iscomplexobj(array := jnp.asarray(value)):
            return array.astype(jnp.float32)
    raise UsageError(f"{name} is not an array of real numbers: {reprlib.repr(value)}; pass one.")


def _check_shapes(
    log_prob: jax.Array, old_log_prob: jax.Array, advantages: jax.Array, draws: jax.Array
) -> None:
    if log_prob.ndim != 1 or log_prob.size == 0:
        raise UsageError(
            f"log_prob has shape {log_prob.shape}; pass one minibatch as [B] with B ≥ 1, "
            "and several through jax.vmap."
        )
    if old_log_prob.shape != log_prob.shape:
        raise UsageError(
            f"old_log_prob has shape {old_log_prob.shape}; give it log_prob's, {log_prob.shape}."
        )
    for name, member, array in (("advantages", "head", advantages), ("draws", "draw", draws)):
        if array.shape[1:] != log_prob.shape or array.size == 0:
            hint = f" For a single {member}, pass {name}[None]." if array.ndim == 1 else ""
            raise UsageError(
                f"{name} has shape {array.shape}; pass one row of {log_prob.size} samples per "
                f"{member}, and at least one row.{hint}"
            )


def _check_scalar(name: str, value: Any, *, positive: bool) -> None:
    if (shape := _as_float32(name, value).shape) != ():
        raise UsageError(f"{name} has shape {shape}; pass a scalar, or several through jax.vmap.")
    if isinstance(value, jax.core.Tracer):  # Its value is not known yet.
        return
    if not math.isfinite(value) or (positive and float(value) <= 0):
        kind = "positive, finite" if positive else "finite"
        raise UsageError(f"{name} is {value}; pass a {kind} number.")


def _check_schedule(schedule: Schedule, shape: tuple[int, ...]) -> None:
    if type(schedule) is SigmoidSchedule:
        for name in ("low", "high", "slope", "midpoint"):
            bound = name in ("low", "high")
            _check_scalar(f"schedule.{name}", getattr(schedule, name), positive=bound)
        return
    if not callable(schedule) or isinstance(schedule, type):
        raise UsageError(
            f"schedule is {schedule!r}; pass a SigmoidSchedule(...) or a function of U."
        )
    uncertainty = jax.ShapeDtypeStruct(shape, jnp.float32)
    returned = jax.eval_shape(lambda u: jnp.asarray(schedule(u)), uncertainty).shape
    if returned not in ((), shape):
        raise UsageError(f"schedule returned shape {returned}; return one φ per sample, {shape}.")
