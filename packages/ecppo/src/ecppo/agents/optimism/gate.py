"""Decides from the returns when to search. docs/exploration.md gives the reason for each rule.

Returns are compared only with each other, so the rewards' scale changes no decision.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ecppo.learning.episodes import Outcome

# Two returns are the same if they differ by less than this share of the range of all returns.
_SAME = 0.02
# A mean return that rises by less than this share of that range is only shaving costs.
_CREEP = 0.001
# A mean return that has risen by this share of that range shows that the rewards teach.
_TAUGHT = 0.1
# A mean return this many of the first rollout's ranges above its best is no decoy.
_EARNED = 2.5


class Gate(NamedTuple):
    """What the returns so far say. A return that is not known yet is NaN."""

    stuck: jax.Array
    """Whether learning has got stuck since the last record."""
    ended: jax.Array
    """Which copies of the environment have finished an episode."""
    luck: jax.Array
    """The best return of the first rollout, in which an unfinished episode counts too."""
    luck_range: jax.Array
    best: jax.Array
    worst: jax.Array
    first_mean: jax.Array
    best_mean: jax.Array
    stalled: jax.Array
    """Updates since `best` or `best_mean` last rose."""

    def _stored_as(self) -> dict[str, Any]:
        return {
            "stuck": self.stuck,
            "ended": self.ended,
            "luck": self.luck,
            "luck_range": self.luck_range,
            "best": self.best,
            "worst": self.worst,
            "first_mean": self.first_mean,
            "best_mean": self.best_mean,
            "stalled": self.stalled,
        }

    @staticmethod
    def start(count: int) -> "Gate":
        unknown = jnp.float32(jnp.nan)
        return Gate(
            stuck=jnp.bool_(False),
            ended=jnp.zeros(count, bool),
            luck=unknown,
            luck_range=unknown,
            best=unknown,
            worst=unknown,
            first_mean=unknown,
            best_mean=unknown,
            stalled=jnp.int32(0),
        )

    def after(self, outcomes: Outcome, running: jax.Array, patience: ArrayLike) -> "Gate":
        """Take in a rollout, at whose end the unfinished episodes have the returns `running`."""
        finished = jnp.where(outcomes.done, outcomes.last_returns, jnp.nan).ravel()
        high, low = jnp.nanmax(finished), jnp.nanmin(finished)
        best, worst = jnp.fmax(self.best, high), jnp.fmin(self.worst, low)
        same = _SAME * (best - worst)
        ended = self.ended | outcomes.done.any(axis=0)

        is_first = jnp.isnan(self.luck)
        luck = jnp.where(is_first, jnp.fmax(high, running.max()), self.luck)
        luck_range = jnp.where(is_first, luck - jnp.fmin(low, running.min()), self.luck_range)

        # A search is also over when it finds again what was found and lost.
        found_again = self.stuck & (high > best - same) & (best - luck > _EARNED * luck_range)
        record = (high > self.best + same) | found_again

        # Until every copy has finished an episode, the short ones would speak for all.
        latest = jnp.where(self.ended.all(), outcomes.last_returns, jnp.nan)
        mean = latest.ravel().mean()
        first_mean = jnp.where(jnp.isnan(self.first_mean), mean, self.first_mean)
        best_mean = jnp.fmax(self.best_mean, mean)
        level = mean <= self.best_mean + _CREEP * (best - worst)
        stalled = jnp.where(level & ~record, self.stalled + 1, 0)

        settled = best - mean <= same
        settled_for_little = settled & (best_mean - luck <= _EARNED * luck_range)
        untaught = (stalled >= patience) & (mean - first_mean <= _TAUGHT * (best - worst))
        all_alike = ended.all() & (best == worst)
        stuck = (self.stuck & ~record) | settled_for_little | untaught | all_alike
        return Gate(stuck, ended, luck, luck_range, best, worst, first_mean, best_mean, stalled)

    def is_open(self, running: jax.Array, frontier: jax.Array) -> jax.Array:
        """Whether to search. A prize is given up only while there is a `frontier` to search."""
        no_prize = (self.best == self.worst) | (abs(self.best) <= _SAME * (self.best - self.worst))
        return jnp.where(
            self.ended.any(), self.stuck & (no_prize | frontier), running.min() == running.max()
        )
