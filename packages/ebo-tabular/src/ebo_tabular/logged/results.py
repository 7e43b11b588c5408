"""What `fit` returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ebo_tabular.frames import FrameLibrary, to_frame
from ebo_tabular.logged.evaluation import PolicyValue
from ebo_tabular.logged.verdict import on_rankings

_TABLES = ("visits", "mean", "std", "lower", "upper", "probability_best")


@dataclass(frozen=True, eq=False)
class Fit:
    """A fit holds the estimated optimal Q-values of a log. Every array is [S, A].

    With `features` they are the Q-values of the given policy, for at most 1,000 of the states.
    Where actions are continuous, the one column is the policy's own action.

    Attributes:
        states: The labels of the rows.
        actions: The labels of the columns.
        visits: How many rows of the log each pair has.
        mean: The estimate of Q.
        std: Its standard deviation.
        lower: The lower end of the interval that should hold the true Q with probability `level`.
            It is infinite where untried pairs decide it, unless they have a range or a prior.
        upper: Its upper end, likewise.
        probability_best: The share of draws in which the action is its state's best.
        gamma: The discount.
        level: The intervals' level.
        samples: The number of independent draws.
        prior_mean: The mean Q of a pair that was never visited.
        prior_std: Its standard deviation.
        policy: The value of the policy that `fit` was given, or None.
        verdict: One line that says what the log shows, or that it cannot tell.
        to_collect: Where it cannot tell, up to 10 pairs of a state and an action whose rows would
            help most, the first most of all. With continuous actions it is one pair of ranges.
        features: Whether near states shared what is known of them.
    """

    states: tuple[str, ...]
    actions: tuple[str, ...]
    visits: NDArray[np.intp]
    mean: NDArray[np.float64]
    std: NDArray[np.float64]
    lower: NDArray[np.float64]
    upper: NDArray[np.float64]
    probability_best: NDArray[np.float64]
    gamma: float
    level: float
    samples: int
    prior_mean: float
    prior_std: float
    policy: PolicyValue | None
    verdict: str
    to_collect: tuple[tuple[str, str], ...]
    features: bool

    @property
    def available(self) -> NDArray[np.bool_]:
        """This is False where an action was ruled out. Its Q-values are then NaN."""
        return ~np.isnan(self.mean)

    @property
    def ranking_note(self) -> str | None:
        """This says why `mean` and `probability_best` favour different actions, if they do."""
        return on_rankings(self.states, self.mean, self.probability_best)

    def to_frame(self, library: FrameLibrary = "pandas") -> Any:
        """Convert to a data frame.

        Args:
            library: "pandas" or "polars".

        Returns:
            A row for each available pair, with the columns of fit.csv.

        Raises:
            InputError: If the library is unknown or not installed.
        """
        return to_frame(fit_columns(self), library)


def fit_columns(fit: Fit) -> dict[str, Any]:
    states, actions = at = np.nonzero(fit.available)
    return {
        "state": [fit.states[state] for state in states],
        "action": [fit.actions[action] for action in actions],
        **{name: getattr(fit, name)[at] for name in _TABLES},
        "unvisited": fit.visits[at] == 0,
    }
