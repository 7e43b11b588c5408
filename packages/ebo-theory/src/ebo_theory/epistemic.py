"""The Epistemic Bellman Operator: the law of B(Q) + ε, with ε independent of Q."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ebo_theory.bellman import backup
from ebo_theory.gaussian import Gaussian, GaussianNoise, noisy_lift, require_gaussian_noise
from ebo_theory.inputs import Array, InputError, as_array, as_samples
from ebo_theory.mdp import MDP
from ebo_theory.operators import AffineOperator, Operator, require_affine
from ebo_theory.wasserstein import optimal_coupling

Noise: TypeAlias = Callable[[np.random.Generator, tuple[int, ...]], ArrayLike]
TableMap: TypeAlias = Callable[[Array], ArrayLike]

MAX_ALL_PAIRS_ENTRIES = 50_000_000


def ebo_gaussian(operator: AffineOperator, law: Gaussian, noise: GaussianNoise) -> Gaussian:
    """One exact step: N(m, Σ) becomes N(B(m), A·Σ·Aᵀ + Σε)."""
    require_affine(operator)
    require_gaussian_noise(noise)
    mean = operator(law.mean)
    core = operator.right @ law.covariance @ operator.right.T
    return noisy_lift(mean, operator.left, core, noise)


def ebo_samples(
    operator: TableMap, samples: ArrayLike, noise: Noise | None, *, rng: np.random.Generator
) -> Array:
    """One step on samples [N, S, A], with fresh noise for each.

    Args:
        operator: an `Operator`, or any function of one table [S, A].
        noise: any function `noise(rng, (N, S, A))` that draws an array of that shape, or None.
        rng: a generator and not a seed, since a repeated seed would freeze the noise.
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
    """One step on two laws as in the proof of Theorem 1: W_p-optimal partners share their ε."""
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
    """One step of the Double-Q EBO: R + γ·T·Q[s', argmax_a Q'[s', a]] + ε. It is no contraction.

    Each sample Q takes the actions of all its states from one Q', drawn with replacement; ties
    go to the first action. `all_pairs` returns all N² pairs, which without noise is the exact law.
    """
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
