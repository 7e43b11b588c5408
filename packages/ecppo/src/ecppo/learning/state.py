"""What one seed carries from update to update."""

from typing import Any, NamedTuple

import jax

Metrics = dict[str, jax.Array]


def endless_budget(updates: int, done: Any) -> Any:
    """Give the budget of a loop with no known end. Its schedules stop at 70% of their way."""
    return updates + (done / 0.7 > updates) * (done / 0.7 - updates)


def must_be_finite(name: str) -> bool:
    """Whether a seed has failed once this metric is not finite."""
    is_loss = name == "loss" or (name.endswith("_loss") and "/" not in name)
    return is_loss or name in ("last_return", "intrinsic_reward")


class State(NamedTuple):
    """All that one seed carries from update to update. Every field is a pytree of arrays."""

    weights: Any
    """What acting and valuing need. A policy is made of this."""
    env: Any
    """The environment's own state."""
    observations: jax.Array
    """What each copy of the environment last showed."""
    episodes: Any
    """What else the agent knows of the unfinished episodes."""
    learner: Any
    """What else learning needs, such as an optimiser's state."""
    key: jax.Array
    """The JAX key that the next update starts from."""
    update: jax.Array
    """The number of updates done, an int32."""
    late_states: Any = None
    """What PPO keeps for `Policy.familiarity`. Other agents leave it out."""
