"""Finds the scouts' steps that beat the policy's value, and keeps the best paths to them.

The paths outlast their rollout, so one find can be imitated, and again if it is forgotten.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ecppo.agents.optimism.history import Steps, blank_steps
from ecppo.core.advantages import generalised_advantages
from ecppo.learning.model import Model
from ecppo.learning.trajectory import Along, Trajectory

NO_BASELINE = -1e9
MIN_ADVANTAGE = 0.01
"""A smaller advantage, in the critic's unit, is not worth the time of imitating it."""
_PATHS = 4
# An advantage decays in each update that imitates it, in case it was only noise.
_DECAY = 0.98


def returns_of(trajectory: Trajectory, values: Along, gamma: ArrayLike) -> jax.Array:
    """Return each step's discounted return, with `values` [T, N] for what follows the rollout."""
    ends = trajectory.terminal, trajectory.truncated
    return values.before + generalised_advantages(trajectory.rewards, *values[:2], *ends, gamma, 1)


def baselines(
    carried: jax.Array, trajectory: Trajectory, values: jax.Array, gamma: ArrayLike
) -> tuple[jax.Array, jax.Array]:
    """Return what to carry into the next rollout, and the return that each step must beat.

    That is the policy's value there, or what is left of a higher one from earlier in the episode.
    Otherwise a scout could gain an advantage just by straying to where the critic knows nothing.
    """

    def step(carried: jax.Array, each: Any) -> tuple[jax.Array, jax.Array]:
        value, reward, ends = each
        baseline = jnp.maximum(carried, value)
        # A slow find still counts, since the policy will learn to be quick.
        left = jnp.minimum(baseline - reward, (baseline - reward) / gamma)
        return jnp.where(ends, NO_BASELINE, jnp.maximum(left, NO_BASELINE)), baseline

    return jax.lax.scan(step, carried, (values, trajectory.rewards, trajectory.ends))


class Paths(NamedTuple):
    """This is the self-imitation buffer. Its arrays are [paths, steps, ...]."""

    steps: Steps
    advantages: jax.Array
    """Each step beat its baseline and the noise margin by this much, less decay."""
    targets: jax.Array
    """A step has been learned once the policy's value of it reaches this."""

    @staticmethod
    def start(model: Model, length: int) -> "Paths":
        shape = _PATHS, length
        return Paths(blank_steps(model, shape), *(jnp.zeros(shape, "f4") for _ in range(2)))

    def rescaled(self, ratio: jax.Array) -> "Paths":
        return self._replace(advantages=ratio * self.advantages, targets=ratio * self.targets)

    def would_keep(self, advantages: jax.Array) -> jax.Array:
        return advantages.max() > jnp.maximum(self.advantages.max(axis=1).min(), MIN_ADVANTAGE)

    def with_path(self, steps: Steps, advantages: jax.Array, targets: jax.Array) -> "Paths":
        """Replace the path whose largest advantage is the smallest."""
        # Blank steps are alike, so valuing them costs nothing.
        seen = jnp.where(advantages[:, None] > 0, steps.observations, 0)
        place = self.advantages.max(axis=1).argmin()
        new = Paths(steps._replace(observations=seen), advantages, targets)
        return jax.tree.map(lambda old, own: old.at[place].set(own), self, new)

    def priorities(self, values: jax.Array, margin: jax.Array) -> jax.Array:
        """Return how much of each advantage the policy's `values` have yet to make up."""
        return jnp.clip(self.targets - values - margin, 0, self.advantages)

    def decayed(self, priorities: jax.Array) -> "Paths":
        return self._replace(advantages=self.advantages - (1 - _DECAY) * priorities)
