"""Detects a Learner's steps that only reset their environment, as in Gymnasium's default vector."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode

from ecppo.errors import UsageError, shown

# After one end, a real first step may look like a reset by chance. After so many, it is none.
_ENDS_TO_BE_SURE = 8


def checked_mode(mode: Any) -> str | None:
    try:
        return None if mode is None else str(AutoresetMode(mode).value)
    except ValueError:
        known = ", ".join(repr(each.value) for each in AutoresetMode)
        raise UsageError(f"autoreset_mode must be one of {known}, not {shown(mode)}.") from None


class Resets(NamedTuple):
    """The episode ends of the latest step."""

    ended: np.ndarray
    final_observations: np.ndarray
    lookalikes: np.ndarray
    """The number of ends followed by what looked like a reset step, or -1 once one was not."""

    @staticmethod
    def start(observations: np.ndarray) -> "Resets":
        ended = np.zeros(len(observations), bool)
        return Resets(ended, np.zeros_like(observations), np.array(0, np.int32))

    def after(
        self, acted_on: np.ndarray, rewards: np.ndarray, ended: np.ndarray, finals: np.ndarray
    ) -> "Resets":
        """Return the record after one more step."""
        lookalikes = self.lookalikes
        if lookalikes >= 0 and self.ended.any():
            is_blank = (acted_on == self.final_observations).all(axis=1) & (rewards == 0) & ~ended
            count = lookalikes + self.ended.sum() if is_blank[self.ended].all() else -1
            lookalikes = np.array(count, np.int32)
        return Resets(ended, np.array(finals), lookalikes)

    def require_real_steps(self) -> None:
        if self.lookalikes >= _ENDS_TO_BE_SURE:
            raise UsageError(
                "after every episode's end, act got that episode's final observation, and the step "
                "paid nothing. That is how a vector looks that resets in the next step, which is "
                "no transition. If so, construct the Learner with autoreset_mode='NextStep', and "
                "if those are real steps, with autoreset_mode='Disabled'."
            )
