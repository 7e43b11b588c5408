"""Which of the scouts' steps beat the task's policy and its luck, and the paths to the best.

Those outlast the rollout. So one find can be learned, and taught again if it is forgotten.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ecppo.agents.optimism.history import Steps, blank_steps
from ecppo.core.advantages import generalised_advantages
from ecppo.learning.model import Model
from ecppo.learning.trajectory import Along, Trajectory

NO_BAR = -1e9
FAINTEST = 0.01
"""In the critic's unit. Smaller lessons are not worth their time."""
_PATHS = 4
# What is left of a lesson after an update that taught it. One that was luck must wear out.
_WEAR = 0.98


def returns_of(trajectory: Trajectory, values: Along, gamma: ArrayLike) -> jax.Array:
    """Each step's discounted return, with `values` [T, N] for what lies past the rollout."""
    ends = trajectory.terminal, trajectory.truncated
    return values.before + generalised_advantages(trajectory.rewards, *values[:2], *ends, gamma, 1)


def bars(
    carried: jax.Array, trajectory: Trajectory, values: jax.Array, gamma: ArrayLike
) -> tuple[jax.Array, jax.Array]:
    """What to carry into the next rollout, and the return that each step must beat.

    That is the task's value there, or what is left of a higher one from earlier in the episode.
    Otherwise a scout could teach just by straying to where the critic knows nothing.
    """

    def step(carried: jax.Array, each: Any) -> tuple[jax.Array, jax.Array]:
        value, reward, ends = each
        bar = jnp.maximum(carried, value)
        # A slow find still counts, since the policy will learn to be quick.
        left = jnp.minimum(bar - reward, (bar - reward) / gamma)
        return jnp.where(ends, NO_BAR, jnp.maximum(left, NO_BAR)), bar

    return jax.lax.scan(step, carried, (values, trajectory.rewards, trajectory.ends))


class Lessons(NamedTuple):
    """A few paths. Arrays are [paths, steps, ...]."""

    steps: Steps
    sizes: jax.Array
    """By how much each beat its bar and luck, less wear. 0 marks a step that teaches nothing."""
    targets: jax.Array
    """The value at which the task's policy has learned it."""

    @staticmethod
    def start(model: Model, length: int) -> "Lessons":
        shape = _PATHS, length
        return Lessons(blank_steps(model, shape), *(jnp.zeros(shape, "f4") for _ in range(2)))

    def rescaled(self, ratio: jax.Array) -> "Lessons":
        return self._replace(sizes=ratio * self.sizes, targets=ratio * self.targets)

    def would_keep(self, sizes: jax.Array) -> jax.Array:
        return sizes.max() > jnp.maximum(self.sizes.max(axis=1).min(), FAINTEST)

    def with_path(self, steps: Steps, sizes: jax.Array, targets: jax.Array) -> "Lessons":
        """It takes the place of the one whose largest lesson is smallest."""
        # Blank steps are alike, so valuing them costs nothing.
        steps = steps._replace(observations=jnp.where(sizes[:, None] > 0, steps.observations, 0))
        place, new = self.sizes.max(axis=1).argmin(), Lessons(steps, sizes, targets)
        return jax.tree.map(lambda old, own: old.at[place].set(own), self, new)

    def due(self, values: jax.Array, luck: jax.Array) -> jax.Array:
        """How much of each is still to be learned, by the task's `values` of its observation."""
        return jnp.clip(self.targets - values - luck, 0, self.sizes)

    def worn(self, due: jax.Array) -> "Lessons":
        return self._replace(sizes=self.sizes - (1 - _WEAR) * due)
