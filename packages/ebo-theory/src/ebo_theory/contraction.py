"""Theorem 1: a search for two laws that an EBO fails to bring closer."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ebo_theory.checks import Check, too_large
from ebo_theory.epistemic import Noise, draw_noise, ebo_coupled, ebo_gaussian
from ebo_theory.gaussian import Gaussian, GaussianNoise
from ebo_theory.inputs import Array, InputError, Seed, as_generator, as_number
from ebo_theory.operators import AffineOperator, Operator
from ebo_theory.wasserstein import gaussian_w2, sample_wasserstein

MAX_JACOBIAN_PAIRS = 1_000
MAX_GAUSSIAN_PAIRS = 500
_SAMPLES_PER_LAW = 12
_RELATIVE_SPREADS = np.logspace(-2, 2, 9)


def check_contraction(
    operator: Operator,
    noise: Noise | None = None,
    *,
    p: float | Sequence[float] = (1, 2, math.inf),
    scale: float | None = None,
    tolerance: float = 1e-9,
    seed: Seed = 0,
) -> Check:
    """Test Theorem 1 for an operator: search for two laws that its EBO fails to bring closer.

    It compares the worst ratio found of sup-norm W_p, after and before a step, with the operator's
    rate. With a rate of 1 or more, the ratio must stay below 1.

    Args:
        operator: The map B, with the rate that it claims.
        noise: A function `noise(rng, (N, S, A))` such as `GaussianNoise`, or None for no noise.
        p: One order of the Wasserstein distance or several, each from 1 to infinity.
        scale: Tables are drawn from 0.01 to 100 times this size; by default that of B(0) + ε.
        tolerance: The allowance for rounding. Raise it for an operator that works in float32.
        seed: A whole number, or a NumPy generator to draw from.

    Returns:
        The check. A failure refutes the rate, and its `witness` holds the two laws. A pass is
        evidence, not proof.

    Raises:
        InputError: If an argument is invalid, or B or the noise returns a wrong shape or NaN.

    Examples:
        >>> check_contraction(Operator(lambda q: 0.5 * q, (3, 2), rate=0.5)).verdict
        'pass'
        >>> check_contraction(Operator(lambda q: 0.6 * q, (3, 2), rate=0.5)).verdict
        'fail'
    """
    if not isinstance(operator, Operator):
        raise InputError(
            f"operator is a {type(operator).__name__}; "
            "wrap it as Operator(function, (S, A), rate=...)"
        )
    orders = np.ravel(p).tolist()
    if not orders:
        raise InputError("p is empty; give one order or several, such as p=(1, 2)")
    tolerance = as_number("tolerance", tolerance, minimum=0)
    rng = as_generator(seed)
    if scale is None:
        zero = np.zeros((1, *operator.shape))
        scale = float((np.abs(operator(zero)) + np.abs(draw_noise(noise, rng, zero.shape))).max())
        scale = scale if scale > 1e-200 else 1.0
    scale = as_number("scale", scale, minimum=1e-200)

    worst, worst_order, witness, tried = -math.inf, None, None, 0
    for order, spread in itertools.product(orders, scale * _RELATIVE_SPREADS):
        for laws in _probes(operator, spread, rng):
            after = ebo_coupled(operator, *laws, noise, rng=rng, p=order)
            ratio = sample_wasserstein(*after, p=order) / sample_wasserstein(*laws, p=order)
            tried += 1
            if ratio > worst:
                worst, worst_order, witness = ratio, order, laws
    detail = f"worst W_p ratio in {tried} trials (p = {worst_order:g})"
    return Check(
        f"contraction/{operator.name}",
        f"Theorem 1: {operator.name} contracts",
        worst,
        min(operator.rate, 1.0),
        detail,
        # A ratio of 1 is no contraction, on whichever side rounding puts it.
        tolerance=tolerance if operator.rate < 1 else -max(tolerance, 1e-12),
        witness=witness,
    )


def _probes(
    operator: Operator, spread: float, rng: np.random.Generator
) -> Iterator[tuple[Array, Array]]:
    shape = (_SAMPLES_PER_LAW, *operator.shape)
    cloud = rng.normal(0, spread, shape)
    yield cloud, rng.normal(rng.normal(0, spread), spread, shape)
    # Bellman operators attain their rate on a constant shift.
    yield cloud, cloud + spread
    yield cloud, cloud + spread * rng.choice([-1.0, 1.0], operator.shape)
    if cloud[0].size <= MAX_JACOBIAN_PAIRS:
        step = spread / 100
        yield cloud[:1], cloud[:1] + step * _steepest_signs(operator, cloud[0], step)


def _steepest_signs(operator: Operator, table: Array, step: float) -> Array:
    """Find the direction that B stretches most near `table`, which random directions miss.

    In the sup norm it is the signs of the Jacobian's row with the largest absolute sum.
    """
    nudged = table + step * np.eye(table.size).reshape(-1, *table.shape)
    changes = (operator(nudged) - operator(table)).reshape(table.size, table.size)
    steepest = changes[:, np.abs(changes).sum(axis=0).argmax()]
    return np.where(steepest < 0, -1.0, 1.0).reshape(table.shape)


def check_euclidean_bound(operator: AffineOperator, noise: GaussianNoise, fixed: Gaussian) -> Check:
    """In the closed-form W2, one step shrinks the distance to `fixed` by ‖A‖₂, not by γ."""
    name, claim = "gaussian-w2", "Euclidean W2 changes by at most ||A||_2"
    if fixed.mean.size > MAX_GAUSSIAN_PAIRS:
        return too_large(name, claim, MAX_GAUSSIAN_PAIRS)
    _, singular_values, directions = np.linalg.svd(operator.left @ operator.right)
    size = 1 + np.abs(fixed.mean).max() + math.sqrt(fixed.covariance.max())
    starts = (
        Gaussian(fixed.mean + size * directions[0].reshape(operator.shape), fixed.covariance),
        Gaussian(np.zeros(operator.shape), 4 * size**2),
    )
    worst = max(
        gaussian_w2(ebo_gaussian(operator, start, noise), fixed) / gaussian_w2(start, fixed)
        for start in starts
    )
    detail = "worst ratio; the bound can exceed gamma"
    # The root of a singular covariance keeps only half the digits.
    return Check(name, claim, worst, float(singular_values[0]), detail, tolerance=1e-6)
