"""The Epistemic Bellman Operator: the law of B(Q) + ε, with ε independent of Q."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ebo_theory.bellman import backup
from ebo_theory.gaussian import Gaussian, GaussianNoise, low_rank_plus_noise, require_gaussian_noise
from ebo_theory.inputs import Array, InputError, as_array, as_samples
from ebo_theory.mdp import MDP, require_mdp
from ebo_theory.operators import AffineOperator, Operator, require_affine
from ebo_theory.wasserstein import optimal_coupling

Noise: TypeAlias = Callable[[np.random.Generator, tuple[int, ...]], ArrayLike]
TableMap: TypeAlias = Callable[[Array], ArrayLike]

MAX_ALL_PAIRS_ENTRIES = 50_000_000


def ebo_gaussian(operator: AffineOperator, law: Gaussian, noise: GaussianNoise) -> Gaussian:
    """Take one exact step of an affine EBO, as in the proof of Theorem 2 (Equations 4 to 10).

    Args:
        operator: B(Q) = A·Q + b.
        law: N(m, Σ), the law of Q.
        noise: ε, with covariance Σε.

    Returns:
        N(B(m), A·Σ·Aᵀ + Σε).

    Raises:
        InputError: If the operator is not affine, the noise is not Gaussian, or shapes differ.
    """
    require_affine(operator)
    require_gaussian_noise(noise)
    mean = operator(law.mean)
    core = operator.right @ law.covariance @ operator.right.T
    return low_rank_plus_noise(mean, operator.left, core, noise)


def ebo_samples(
    operator: TableMap, samples: ArrayLike, noise: Noise | None, *, rng: np.random.Generator
) -> Array:
    """Take one step of any EBO on samples. With `optimality_operator`, a step of Algorithm 1.

    Args:
        operator: An `Operator`, or any function of one table [S, A].
        samples: [N, S, A], draws of Q.
        noise: A function `noise(rng, (N, S, A))` such as `GaussianNoise`, or None for no noise.
        rng: A NumPy generator. A seed would repeat at every step, and so freeze the noise.

    Returns:
        [N, S, A]: B(Q) + ε for each sample, each with its own ε.

    Raises:
        InputError: If the samples, or what B or the noise returns, have a wrong shape or NaN.

    Examples:
        >>> rng = np.random.default_rng(0)
        >>> ebo_samples(lambda q: 1 + 0.5 * q, [[[0, 2]], [[4, 6]]], None, rng=rng).tolist()
        [[[1.0, 2.0]], [[3.0, 4.0]]]
    """
    samples = as_samples("samples", samples)
    return _map_samples(operator, samples) + draw_noise(noise, rng, samples.shape)


def ebo_coupled(
    operator: TableMap,
    first: ArrayLike,
    second: ArrayLike,
    noise: Noise | None,
    *,
    rng: np.random.Generator,
    p: float = 1,
) -> tuple[Array, Array]:
    """Take one step on two laws whose matched samples share their ε (Theorem 1, Equations 1 to 3).

    Args:
        operator: An `Operator`, or any function of one table [S, A].
        first: [N, S, A], samples of one law.
        second: [M, S, A], samples of the other.
        noise: A function `noise(rng, (N, S, A))` such as `GaussianNoise`, or None for no noise.
        rng: A NumPy generator. A seed would repeat at every step, and so freeze the noise.
        p: The order of the Wasserstein distance for which the matching is optimal.

    Returns:
        Both sets after the step, partners at equal positions. Each has lcm(N, M) samples.

    Raises:
        InputError: If shapes differ, p is below 1, or lcm(N, M) exceeds 4,096.
    """
    first, second = optimal_coupling(first, second, p)
    shared = draw_noise(noise, rng, first.shape)
    return _map_samples(operator, first) + shared, _map_samples(operator, second) + shared


def double_q_samples(
    mdp: MDP,
    samples: ArrayLike,
    noise: Noise | None,
    *,
    rng: np.random.Generator,
    all_pairs: bool = False,
) -> Array:
    """Take one step of the Double-Q EBO: R + γ·T·Q[s', argmax_a Q'[s', a]] + ε.

    Each sample Q takes the actions of all its states from one Q', drawn with replacement; ties go
    to the first action. This operator is no contraction. The paper's Algorithm 2 approximates it
    with two tables, and is the sampler `double-ebo` of ebo-tabular.

    Args:
        mdp: The MDP.
        samples: [N, S, A], draws of Q.
        noise: A function `noise(rng, (N, S, A))` such as `GaussianNoise`, or None for no noise.
        rng: A NumPy generator. A seed would repeat at every step, and so freeze the noise.
        all_pairs: Use every pair of Q and Q', which without noise gives the exact law.

    Returns:
        [N, S, A], or [N², S, A] with `all_pairs`.

    Raises:
        InputError: If a shape is wrong, or all pairs would exceed 50 million entries.
    """
    require_mdp(mdp)
    samples = as_samples("samples", samples, mdp.rewards.shape)
    count = len(samples)
    if all_pairs and count * samples.size > MAX_ALL_PAIRS_ENTRIES:
        raise InputError(
            f"all pairs of {count:,} samples exceed {MAX_ALL_PAIRS_ENTRIES:,} entries; "
            "use fewer samples, or all_pairs=False"
        )
    fresh_noise = draw_noise(noise, rng, (count**2 if all_pairs else count, *mdp.rewards.shape))
    if all_pairs:
        valued, choosing = np.divmod(np.arange(count**2), count)
    else:
        valued, choosing = np.arange(count), rng.integers(count, size=count)
    actions = samples.argmax(axis=-1)[choosing]
    return backup(mdp, samples[valued[:, None], np.arange(mdp.num_states), actions]) + fresh_noise


def draw_noise(noise: Noise | None, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    if not isinstance(rng, np.random.Generator):
        raise InputError(f"rng is {rng!r}; pass one numpy.random.default_rng(seed) to every step")
    if noise is None:
        return np.zeros(shape)
    if not callable(noise):
        raise InputError(
            f"noise is a {type(noise).__name__}; give GaussianNoise(variance=...), "
            "or a function of (rng, shape)"
        )
    draws = as_array("noise", noise(rng, shape))
    if draws.shape != shape:
        raise InputError(f"noise returned shape {draws.shape}; return the shape asked for, {shape}")
    return draws


def _map_samples(operator: TableMap, samples: Array) -> Array:
    if isinstance(operator, Operator):
        return operator(samples)
    return Operator(operator, samples.shape[1:])(samples)
