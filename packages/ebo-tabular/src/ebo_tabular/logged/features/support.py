"""Whether a policy stays where the log has rows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ebo_tabular.logged.features.ensemble import PolicyFit, Rows
from ebo_tabular.logged.reading.transitions import ENDED

_RIDGE = 0.01
# The logged region holds this share of the rows.
_LOGGED_SHARE = 0.99
# The logger itself takes 1% of its steps outside.
_MOST_STEPS_OUTSIDE = 0.05
_FEWEST_LIKE_ROWS = 4


class Support(NamedTuple):
    """Each field has one entry per state."""

    occupancy: NDArray  # the policy's discounted steps in each state, as shares
    is_outside: NDArray  # its choice there has more leverage than nearly all rows, or is unlogged
    leverages: NDArray

    @property
    def share_outside(self) -> float:
        return float(self.occupancy @ self.is_outside)

    @property
    def stays_inside(self) -> bool:
        return self.share_outside <= _MOST_STEPS_OUTSIDE

    @property
    def stays_near(self) -> bool:
        """Say whether nearly all steps are inside, or else still have a few like rows."""
        is_far = self.is_outside * (self.leverages > 1 / _FEWEST_LIKE_ROWS)
        return bool(self.occupancy @ is_far <= _MOST_STEPS_OUTSIDE)


def support_of(rows: Rows, policy_fit: PolicyFit, policy: NDArray, start: NDArray) -> Support:
    """Find where the policy goes, and its leverage there: about 1 over the number of like rows."""
    log, origin = rows.log, policy_fit.mean_features(start)
    inverse = np.linalg.inv(policy_fit.moments.gram + _RIDGE * np.eye(len(origin)))

    def leverage(features: NDArray) -> NDArray:
        return np.einsum("nd,nd->n", features @ inverse, features)

    # The value from the start is a weighted sum of the rewards, and those weights are the visits.
    dual = origin @ policy_fit.solutions[0].response
    of_rows, visits = np.hstack(
        [(leverage(b.features), b.features @ dual) for b in policy_fit.blocks()]
    )
    after = log.next_state[rows.kept]
    arrivals = rows.gamma * visits.clip(0) * (after != ENDED)
    occupancy = start + np.bincount(after.clip(0), arrivals, len(start))
    leverages = policy_fit.map_features(leverage, np.arange(len(start)))
    # A row's leverage as a newcomer's would be: without the row itself.
    limit = np.quantile(of_rows / (1 - of_rows), _LOGGED_SHARE)
    outside = (leverages > limit).astype(float)
    if policy.ndim > 1:
        is_unlogged = np.bincount(log.action, minlength=len(log.actions)) == 0
        outside = np.maximum(outside, policy @ is_unlogged)
    return Support(occupancy / occupancy.sum(), outside, leverages)
