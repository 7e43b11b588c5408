"""What a sampler takes and what it gives."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ebo_tabular.samplers.diagnostics import Diagnostics


@dataclass(frozen=True, eq=False)
class Samples:
    """`sample` returns these draws.

    Attributes:
        draws: The Q-tables, [chain, draw, S, A].
        diagnostics: Whether their chains mixed.
    """

    draws: NDArray[np.float64]
    diagnostics: Diagnostics

    @property
    def mean(self) -> NDArray[np.float64]:
        """This is the mean of all draws, [S, A]."""
        return self.draws.mean(axis=(0, 1))

    @property
    def std(self) -> NDArray[np.float64]:
        """This is their standard deviation, [S, A]."""
        # Measuring from one draw makes the spread of identical draws exactly zero.
        return (self.draws - self.draws[0, 0]).std(axis=(0, 1), ddof=1)


class SolvedMDPs(NamedTuple):
    """These MDPs have one shape."""

    successors: NDArray  # γ·T, [MDP, S, A, S]
    optimal: NDArray  # Q*, [MDP, S, A]
    gamma: float  # the largest
