"""What the samplers can take, checked before any work is done."""

from numbers import Real

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ebo_tabular.samplers.settings import HAMILTONIAN_SAMPLERS
from ebo_theory import InputError

# Transitions are dense, and every kept draw stays in memory.
MAX_STATES = 1_000
MAX_PAIRS = 10_000
MAX_KEPT_VALUES = 100_000_000
# The chains run in float32, and results are squared in float64.
MAX_GAMMA = 0.9999
MIN_SIGMA_RATIO = 1e-4
MAX_MAGNITUDE = 1e100


def check_size(num_states: int, num_actions: int) -> None:
    if num_states > MAX_STATES or num_states * num_actions > MAX_PAIRS:
        raise InputError(
            f"{num_states:,} states and {num_actions:,} actions exceed the limit of {MAX_STATES:,} "
            f"states and {MAX_PAIRS:,} state-action pairs; merge similar states or actions"
        )


def check_gamma(gamma: float) -> None:
    if not isinstance(gamma, Real) or not 0 <= float(gamma) <= MAX_GAMMA:
        shown = gamma if isinstance(gamma, Real) else repr(gamma)
        raise InputError(f"gamma is {shown}; give a discount from 0 to {MAX_GAMMA}")


def check_run(samples: int, values_per_draw: int) -> None:
    if samples * values_per_draw > MAX_KEPT_VALUES:
        raise InputError(
            f"{samples:,} samples of {values_per_draw:,} Q-values exceed the limit of "
            f"{MAX_KEPT_VALUES:,} kept values; lower samples to "
            f"{MAX_KEPT_VALUES // values_per_draw:,}"
        )


def read_table(name: str, value: ArrayLike, shape: tuple[int, ...]) -> NDArray[np.float64]:
    """Expand a number to a table [S, A], or check that it is one."""
    remedy = f"give one number or a table of shape {shape}"
    try:
        table = np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} is not numeric; {remedy}") from None
    if table.shape not in ((), shape):
        raise InputError(f"{name} has shape {table.shape}; {remedy}")
    invalid = table[~(np.abs(table) <= MAX_MAGNITUDE)]
    if invalid.size:
        raise InputError(f"{name} holds {invalid[0]}; give finite values up to {MAX_MAGNITUDE:g}")
    return np.broadcast_to(table, shape)


def check_sigma(sigma: ArrayLike, shape: tuple[int, ...], sampler: str) -> NDArray[np.float64]:
    table = read_table("sigma", sigma, shape)
    if table.min() < 0:
        raise InputError(f"sigma holds {table.min()}; give standard deviations of 0 or more")
    if sampler in HAMILTONIAN_SAMPLERS and table.min() < MIN_SIGMA_RATIO * table.max():
        raise InputError(
            f"sigma ranges from {table.min():g} to {table.max():g}, but {sampler} needs every "
            f"entry to be at least {MIN_SIGMA_RATIO:g} of the largest; raise the small entries "
            "or choose another sampler"
        )
    return table
