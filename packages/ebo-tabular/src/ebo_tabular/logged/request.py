"""The checked arguments of `fit` that both of its models take."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ebo_tabular.logged.evaluation import PolicyQuery
from ebo_tabular.logged.reading.transitions import Transitions


class Request(NamedTuple):
    log: Transitions
    available: NDArray[np.bool_]  # [S, A]
    query: PolicyQuery | None
    gamma: float
    level: float
    samples: int
    seed: int
    on_progress: Callable[[int], object]
