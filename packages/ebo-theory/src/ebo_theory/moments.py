"""Theorem 2: a claimed fixed point, compared with other ways of finding it."""

import math

import numpy as np

from ebo_theory.checks import Check, too_large
from ebo_theory.epistemic import ebo_gaussian, ebo_samples
from ebo_theory.gaussian import Gaussian, GaussianNoise
from ebo_theory.inputs import Array
from ebo_theory.operators import AffineOperator
from ebo_theory.planning import iterations_for_tolerance

MAX_KRONECKER_PAIRS = 40
MAX_DENSE_PAIRS = 1_000
FALSE_ALARM_RATE = 1e-4
_MIN_CHAINS, _MAX_CHAINS, _MAX_STEPS, _MAX_DRAWS = 200, 20_000, 50_000, 100_000_000
_TINY = 1e-150


def check_mean(operator: AffineOperator, claimed: Gaussian, q_values: Array) -> Check:
    # Relative to the rewards too, since Q-values can cancel to zero.
    error = _relative_error(claimed.mean, q_values, floor=np.abs(operator.offset).max())
    claim, detail = "Theorem 2: the mean is Q^pi", "relative error against policy evaluation"
    return Check("mean", claim, error, _rounding_tolerance(operator), detail)


def check_stationary(operator: AffineOperator, variance: float, claimed: Gaussian) -> Check:
    stepped = ebo_gaussian(operator, claimed, GaussianNoise(variance=variance))
    error = _moment_error(operator, claimed, stepped.mean, stepped.covariance)
    claim = "Theorem 2: one more step changes nothing"
    return Check(
        "stationary", claim, error, _rounding_tolerance(operator), "relative change of the moments"
    )


def check_kronecker(operator: AffineOperator, variance: float, claimed: Gaussian) -> Check:
    name, claim = "kronecker", "Theorem 2: the Kronecker formula agrees"
    size = claimed.mean.size
    if size > MAX_KRONECKER_PAIRS:
        return too_large(name, claim, MAX_KRONECKER_PAIRS)
    matrix = operator.left @ operator.right
    system = np.eye(size**2) - np.kron(matrix, matrix)
    stacked = np.linalg.solve(system, variance * np.eye(size).ravel()).astype(np.float64)
    error = _relative_error(claimed.covariance, stacked.reshape(size, size))
    return Check(
        name, claim, error, _rounding_tolerance(operator), "relative error of the covariance"
    )


def check_iteration(operator: AffineOperator, variance: float, claimed: Gaussian) -> Check:
    name, claim = "iteration", "Theorem 2: the iteration converges to it"
    if claimed.mean.size > MAX_DENSE_PAIRS:
        return too_large(name, claim, MAX_DENSE_PAIRS)
    power, steps = operator.left @ operator.right, 1
    mean, covariance = operator.offset.ravel(), variance * np.eye(len(power))
    # n steps composed with themselves are 2n steps, so a discount near 1 stays cheap.
    while operator.rate**steps > np.finfo(np.float64).eps:
        mean, covariance = mean + power @ mean, covariance + power @ covariance @ power.T
        power, steps = power @ power, 2 * steps
    error = _moment_error(operator, claimed, mean.reshape(operator.shape), covariance)
    detail = f"relative error after {steps:,} exact steps"
    return Check(name, claim, error, _rounding_tolerance(operator), detail)


def check_monte_carlo(
    operator: AffineOperator, variance: float, claimed: Gaussian, rng: np.random.Generator
) -> list[Check]:
    """Run independent chains from Q = 0, and measure their moments' errors in standard errors."""
    mean_label = ("monte-carlo-mean", "Theorem 2: Monte Carlo mean agrees")
    covariance_label = ("monte-carlo-covariance", "Theorem 2: Monte Carlo covariance agrees")
    size, sigma = claimed.mean.size, math.sqrt(variance)
    if size > MAX_DENSE_PAIRS:
        return [too_large(*label, MAX_DENSE_PAIRS) for label in (mean_label, covariance_label)]

    reward_bound = np.abs(operator.offset).max()
    # Error bars cannot be finer than rounding, which is all there is without noise.
    resolution = (
        _rounding_tolerance(operator) * max(np.abs(claimed.mean).max(), reward_bound) + _TINY
    )
    steps = 1 + iterations_for_tolerance(
        gamma=operator.rate,
        reward_bound=reward_bound,
        sigma=sigma,
        num_pairs=size,
        tolerance=(sigma / math.sqrt(_MAX_CHAINS) + resolution) / 100,
    )
    chains = min(_MAX_CHAINS, _MAX_DRAWS // (steps * size))
    if chains < _MIN_CHAINS or steps > _MAX_STEPS:
        reason = f"chains would need {steps:,} steps at this discount, too many for this size"
        return [Check(*label, None, None, reason) for label in (mean_label, covariance_label)]

    samples, noise = np.zeros((chains, *operator.shape)), GaussianNoise(variance=variance)
    for _ in range(steps):
        samples = ebo_samples(operator, samples, noise, rng=rng)
    flat = samples.reshape(chains, size)
    std = np.sqrt(claimed.covariance.diagonal())
    mean_bars = std / math.sqrt(chains) + resolution
    covariance_bars = np.hypot(np.outer(std, std), claimed.covariance) / math.sqrt(chains - 1)
    covariance_bars += resolution * (std.max() + resolution)

    # A union bound over the entries. Sample covariances are weighted sums of χ² variables,
    # whose heavier tail adds the second term.
    mean_bound = math.sqrt(2 * math.log(2 * size / FALSE_ALARM_RATE))
    exponent = math.log(size * (size + 1) / FALSE_ALARM_RATE)
    covariance_bound = math.sqrt(2 * exponent) + exponent * math.sqrt(2 / (chains - 1))

    def compare(label: tuple[str, str], errors: Array, bars: Array, bound: float) -> Check:
        detail = (
            f"worst entry, in standard errors (each <= {bars.max():.2g}); "
            f"{chains:,} chains of {steps:,} steps"
        )
        return Check(*label, float(np.abs(errors / bars).max()), bound, detail)

    return [
        compare(mean_label, flat.mean(axis=0) - claimed.mean.ravel(), mean_bars, mean_bound),
        compare(
            covariance_label, np.cov(flat.T) - claimed.covariance, covariance_bars, covariance_bound
        ),
    ]


def _rounding_tolerance(operator: AffineOperator) -> float:
    """Return the relative error to allow, since the condition numbers grow as 1/(1-γ)."""
    return 1e-12 / (1 - operator.rate)


def _moment_error(
    operator: AffineOperator, claimed: Gaussian, mean: Array, covariance: Array
) -> float:
    mean_error = _relative_error(claimed.mean, mean, floor=np.abs(operator.offset).max())
    return float(np.maximum(mean_error, _relative_error(claimed.covariance, covariance)))


def _relative_error(actual: Array, expected: Array, floor: float = 0.0) -> float:
    # Row by row, to need no further array of a covariance's size.
    error = np.max([np.abs(row - other).max() for row, other in zip(actual, expected, strict=True)])
    return float(error / max(expected.max(), -expected.min(), floor, _TINY**2))
