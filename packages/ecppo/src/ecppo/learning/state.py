"""`State` is what one seed carries from update to update."""

from typing import Any, NamedTuple

import jax

Metrics = dict[str, jax.Array]


def endless_budget(updates: int, done: Any) -> Any:
    """Return the budget of a loop with no known end. Its schedules stop at 70% of their way."""
    return updates + (done / 0.7 > updates) * (done / 0.7 - updates)


def must_be_finite(name: str) -> bool:
    """Return whether a seed has failed once this metric is not finite."""
    is_loss = name == "loss" or (name.endswith("_loss") and "/" not in name)
    return is_loss or name in ("last_return", "intrinsic_reward")


class State(NamedTuple):
    """One seed carries this from update to update. Every field is a pytree of arrays."""

    weights: Any
    """Acting and valuing need only these, and a policy is made of them."""
    env: Any
    """This is the environment's own state."""
    observations: jax.Array
    """These are the latest observations of each environment."""
    episodes: Any
    """The agent keeps its state for the unfinished episodes here."""
    learner: Any
    """The agent keeps the rest of its training state here, such as an optimiser's."""
    key: jax.Array
    """The next update starts from this JAX key."""
    update: jax.Array
    """This int32 counts the updates done."""
    late_states: Any = None
    """PPO keeps these for `Policy.familiarity`. Other agents leave them out."""
