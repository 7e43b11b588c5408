"""These diagnose the critic's fit, a run without a reward signal, and a φ that never adapts."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.agents.ppo.settings import PpoSettings
from ecppo.core.reductions import flat
from ecppo.learning.trajectory import Trajectory

# Mean φ counts as at an end within this share of its range.
_MARGIN = 0.1
_MIN_UPDATES = 10
# A return counts as 0 within this share of the worst.
_NEAR_ZERO = 0.01


def explained_variance(
    trajectory: Trajectory, values: jax.Array, advantages: jax.Array
) -> jax.Array:
    """Return the share of the λ-returns' variance that the heads' mean explains."""
    real = None if trajectory.idle is None else ~flat(trajectory.idle)
    errors = flat(advantages.mean(axis=-1))
    spread = (errors + flat(values.mean(axis=-1))).var(where=real)
    return jnp.where(spread > 0, 1 - errors.var(where=real) / spread, jnp.nan)


def no_signal_warning(
    config: PpoSettings, metrics: dict[str, np.ndarray], acts_uniformly: Callable[[int], bool]
) -> str | None:
    """Say what to try if some seed's returns never varied, or it only learned to avoid costs.

    `acts_uniformly` says whether the seed at a position ended up ignoring its observations. One
    that needs them to avoid costs has solved a task whose best return is 0.
    """
    curves = [curve[np.isfinite(curve)] for curve in metrics["episode_return"]]
    remedy = "Try --agent optimistic, which searches for rewards that chance does not find."
    if hasattr(config, "optimism"):
        remedy = "Give the search more steps, or check that the reward can be reached."
    flat = [c for c in curves if len(c) > 1 and np.allclose(c, c[0], rtol=1e-5, atol=0)]
    if config.init is not None:  # A policy that was at its best already has a flat curve too.
        flat = [curve for curve in flat if curve[0] <= 0]
    if flat:
        return (
            f"{_seeds(flat, curves)} saw no reward signal: the mean return was {flat[0][0]:.4g} "
            f"from first to last. {remedy}"
        )
    idle = [c for n, c in enumerate(curves) if _only_avoided_costs(c) and acts_uniformly(n)]
    if idle:
        return (
            f"{_seeds(idle, curves)} saw no reward signal but costs: the mean return went from "
            f"{idle[0][0]:.3g} to {idle[0][-1]:.3g} and was never above 0, and the policy acts "
            f"alike on all its last observations. That is fine if 0 is the best there is. {remedy}"
        )
    return None


def _only_avoided_costs(curve: np.ndarray) -> bool:
    return len(curve) >= _MIN_UPDATES and curve.max() <= 0 and curve[-1] > _NEAR_ZERO * curve.min()


def _seeds(some: list[np.ndarray], every: list[np.ndarray]) -> str:
    return "This run" if len(some) == len(every) else f"{len(some)} of {len(every)} seeds"


def saturation_warning(config: PpoSettings, metrics: dict[str, np.ndarray]) -> str | None:
    """Say what to change if φ sat at one end of its range in more than half of the updates.

    Those after a seed's best return do not count: where nothing is left to learn, φ is idle. Nor
    does the default midpoint, at which φ rests at an end in many healthy runs.
    """
    span = config.phi_high - config.phi_low
    returns = np.nan_to_num(metrics["episode_return"], nan=-np.inf)
    was_learning = np.arange(returns.shape[1]) <= returns.argmax(axis=1, keepdims=True)
    known = np.isfinite(metrics["clip_scale"]) & was_learning
    if config.schedule != "sigmoid" or span == 0 or known.any(axis=0).sum() < _MIN_UPDATES:
        return None
    scales = metrics["clip_scale"][known]
    typical = float(np.median(metrics["uncertainty"][known]))
    if typical > 0 and config.phi_midpoint == PpoSettings.phi_midpoint:
        return None
    for end, value, verb in (
        ("upper", config.phi_high, "Lower"),
        ("lower", config.phi_low, "Raise"),
    ):
        share = np.mean(abs(scales - value) < _MARGIN * span)
        if share > 0.5:
            remedy = f"{verb} phi_midpoint from {config.phi_midpoint:g} to about {typical:.2g}, "
            remedy += "the median uncertainty."
            if typical == 0:
                remedy = "This critic reports no uncertainty: use the ensemble or laplace critic."
            return (
                f"φ sat at its {end} end in {share:.0%} of the updates, so this run was close to "
                f"PPO with c = {config.clip * np.median(scales):.2g}. {remedy}"
            )
    return None
