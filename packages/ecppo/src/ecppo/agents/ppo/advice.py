"""Warnings about a run whose clip range does not adapt."""

import numpy as np

from ecppo.config.settings import Config

# Mean φ counts as at an end within this share of its range.
_MARGIN = 0.1
_FEWEST_UPDATES = 10


def saturation_warning(config: Config, metrics: dict[str, np.ndarray]) -> str | None:
    """What to change if φ sat at one end of its range in more than half of the updates."""
    span = config.phi_high - config.phi_low
    known = np.isfinite(metrics["clip_scale"])
    if config.schedule != "sigmoid" or span == 0 or known.any(axis=0).sum() < _FEWEST_UPDATES:
        return None
    scales = metrics["clip_scale"][known]
    typical = float(np.median(metrics["uncertainty"][known]))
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
