"""Every agent reports episode returns alike, in the environment's own units."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ecppo.core.reductions import flat
from ecppo.envs.base import Step

EPISODE_METRICS = ("episode_return", "last_return", "episodes")


class Outcome(NamedTuple):
    """An outcome holds what the metrics need of one step."""

    done: jax.Array
    last_returns: jax.Array
    scalars: dict[str, jax.Array]

    def metrics(self) -> dict[str, jax.Array]:
        """Return `EPISODE_METRICS` and those of `log_info`. A mean over nothing is NaN."""
        done, returns, scalars = jax.tree.map(flat, self)
        return {
            "episode_return": returns.mean(where=done),
            "last_return": returns.mean(),
            "episodes": done.sum(dtype=jnp.float32),
        } | {f"info/{name}": jnp.nanmean(values) for name, values in scalars.items()}


class Returns(NamedTuple):
    """This counts episodes' returns, for an `Agent` of your own. Keep it in `State.episodes`."""

    running: jax.Array
    """This is the return so far of each environment's current episode."""
    last: jax.Array
    """This is the return of each environment's latest finished episode."""

    @staticmethod
    def start(count: int) -> "Returns":
        """Begin to count.

        Args:
            count: The number of environments.

        Returns:
            Returns of 0.
        """
        return Returns(jnp.zeros(count, jnp.float32), jnp.zeros(count, jnp.float32))

    def restarted(self) -> "Returns":
        """Forget the unfinished episodes.

        Returns:
            The counts for new ones.
        """
        return Returns(jnp.zeros_like(self.running), self.last)

    def add(self, step: Step) -> tuple["Returns", Outcome]:
        """Count one step of every environment.

        Args:
            step: What `env.step` gave.

        Returns:
            The next counts, and an outcome. Once a scan has stacked the outcomes, their `metrics()`
            are the ones that every update must report.
        """
        reward, done = step.score
        total = self.running + reward
        returns = Returns(jnp.where(done, 0.0, total), jnp.where(done, total, self.last))
        return returns, Outcome(done, returns.last, step.scalars)
