"""The objective in float64 NumPy, straight from its definition, and inputs to try it on."""

from typing import NamedTuple

import numpy as np


class Minibatch(NamedTuple):
    log_prob: np.ndarray
    old_log_prob: np.ndarray
    advantages: np.ndarray
    draws: np.ndarray


class Result(NamedTuple):
    loss: np.ndarray
    gradient: np.ndarray
    uncertainty: np.ndarray
    clip_scale: np.ndarray
    clip_fraction: np.ndarray
    approx_kl: np.ndarray


def random_minibatch(seed, samples, heads, draws, scale=1.0, offset=0.0):
    """Members that disagree by varying amounts, so that φ covers its whole range."""
    rng = np.random.default_rng(seed)
    shared, spread = rng.normal(size=samples), rng.uniform(0, 0.8, samples)
    old_log_prob = -rng.exponential(size=samples)
    arrays = (
        old_log_prob + rng.normal(0, 0.3, samples),
        old_log_prob,
        scale * (offset + shared + spread * rng.normal(size=(heads, samples))),
        3 * scale * (offset + shared + spread * rng.normal(size=(draws, samples))),
    )
    return Minibatch(*(array.astype(np.float32) for array in arrays))


def oracle(minibatch, clip=0.2, low=0.5, high=2.0, slope=15.0, midpoint=0.3):
    log_prob, old_log_prob, advantages, draws = (np.asarray(x, np.float64) for x in minibatch)
    advantage = ((advantages - advantages.mean()) / (advantages.std() + 1e-8)).mean(axis=0)
    uncertainty = ((draws - draws.mean()) / (draws.std() + 1e-8)).std(axis=0)
    phi = low + (high - low) / (1 + np.exp(-slope * (midpoint - uncertainty)))

    def surrogate(log_ratio):
        ratio = np.exp(log_ratio)
        bounded = np.clip(ratio, 1 - clip * phi, 1 + clip * phi)
        return np.minimum(ratio * advantage, bounded * advantage)

    # Differences, so that the oracle does not share the kernels' formula for the gradient.
    log_ratio, step = log_prob - old_log_prob, 1e-8
    derivative = (surrogate(log_ratio + step) - surrogate(log_ratio - step)) / (2 * step)
    return Result(
        loss=-surrogate(log_ratio).mean(),
        gradient=-derivative / log_prob.size,
        uncertainty=uncertainty,
        clip_scale=phi.mean(),
        clip_fraction=np.mean(np.abs(np.exp(log_ratio) - 1) > clip * phi),
        approx_kl=np.mean(np.expm1(log_ratio) - log_ratio),
    )


def assert_agree(actual, expected):
    """Equal within float32 rounding, and finite."""
    samples = np.shape(expected.gradient)[-1]
    for name, got, wanted in zip(Result._fields, actual, expected, strict=True):
        assert np.shape(got) == np.shape(wanted), name
        assert np.isfinite(got).all(), name
        unit = 1 / samples if name == "gradient" else 1
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=3e-6 * unit, err_msg=name)
