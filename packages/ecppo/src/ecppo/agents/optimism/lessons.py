"""Which of the scouts' steps beat the task's policy and its luck, and a sample of the best.

The sample outlasts the rollout. So one find can be learned, and taught again if it is forgotten.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ecppo.core.advantages import generalised_advantages
from ecppo.core.reductions import flat
from ecppo.learning.model import Model
from ecppo.learning.trajectory import Along, Steps, Trajectory

NO_BAR = -1e9
FAINTEST = 0.001
"""In the critic's unit. Smaller lessons are not worth their time."""
_KEPT, _MOST_NEW = 256, 128
# What is left of a lesson after an update that taught it. One that was luck must wear out.
_WEAR = 0.9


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
    """Of all lessons so far, a sample in proportion to their squared sizes."""

    steps: Steps
    sizes: jax.Array
    """By how much each beat its bar and luck, less wear. 0 marks a free place."""
    targets: jax.Array
    """The value at which the task's policy has learned it."""
    odds: jax.Array
    """A random factor. The largest products with the squared sizes are that sample."""

    def _stored_as(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "sizes": self.sizes,
            "targets": self.targets,
            "odds": self.odds,
        }

    @staticmethod
    def start(model: Model) -> "Lessons":
        spaces, outputs = model.spaces, jnp.zeros((_KEPT, model.spaces.actions.size), jnp.float32)
        steps = Steps(
            jnp.zeros((_KEPT, spaces.features), "u1" if spaces.bytes_kept else "f4"),
            model.initial_memory(_KEPT),
            outputs == 0 if spaces.masked else None,
            spaces.actions.sample(spaces.actions.init(), outputs, outputs),
        )
        return Lessons(steps, *(jnp.zeros(_KEPT, jnp.float32) for _ in range(3)))

    def rescaled(self, ratio: jax.Array) -> "Lessons":
        return self._replace(sizes=ratio * self.sizes, targets=ratio * self.targets)

    def add(
        self, key: jax.Array, trajectory: Trajectory, sizes: jax.Array, targets: jax.Array
    ) -> "Lessons":
        """Take in the trajectory's steps, of which `sizes` and `targets` are [T, N]."""
        sizes = flat(sizes)
        inputs = key, trajectory, sizes, flat(targets)
        return jax.lax.cond(sizes.max() > FAINTEST, lambda: self._with(*inputs), lambda: self)

    def _with(
        self, key: jax.Array, trajectory: Trajectory, sizes: jax.Array, targets: jax.Array
    ) -> "Lessons":
        odds = 1 / (jax.random.exponential(key, sizes.shape, jnp.float32) + 1e-9)
        best, chosen = jax.lax.top_k(odds * sizes**2, min(_MOST_NEW, len(sizes)))
        worst, places = jax.lax.top_k(-self.odds * self.sizes**2, len(chosen))
        places = jnp.where(best > -worst, places, len(self.sizes))
        new = Lessons(trajectory.steps(chosen), sizes[chosen], targets[chosen], odds[chosen])
        return jax.tree.map(lambda old, new: old.at[places].set(new, mode="drop"), self, new)

    def due(self, values: jax.Array, luck: jax.Array) -> jax.Array:
        """How much of each is still to be learned, by the task's `values` of its observation."""
        return jnp.clip(self.targets - values - luck, 0, self.sizes)

    def worn(self, due: jax.Array) -> "Lessons":
        return self._replace(sizes=self.sizes - (1 - _WEAR) * due)
