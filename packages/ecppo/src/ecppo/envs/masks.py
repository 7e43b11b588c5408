"""Checks of action masks."""

import numpy as np

from ecppo.core.distributions import Distribution, MultiCategorical
from ecppo.errors import UsageError


def choices_of(actions: Distribution) -> np.ndarray:
    """Say which choice each entry of a mask belongs to, as bool [size, choices].

    `mask @ choices_of(actions)` then says of each choice whether the mask leaves it an action.
    """
    sizes = actions.sizes if isinstance(actions, MultiCategorical) else (actions.size,)
    return np.repeat(np.eye(len(sizes), dtype=bool), sizes, axis=0)


def require_size(found: int, expected: int) -> None:
    """Raise a UsageError unless a mask with `found` entries fits the actions."""
    if found != expected:
        raise UsageError(
            f"the action mask has {found} entries, but must have {expected}: one for each action, "
            "or for each value of each choice in turn (two for each bit of a MultiBinary)."
        )


def empty_mask_error(step: int) -> UsageError:
    """Make the error for a mask that leaves no action, after `step` steps of an episode."""
    return UsageError(
        f"the action mask bars every action at step {step} of an episode (0 is its reset). Allow "
        "at least one, or end the episode there."
    )
