"""All that the search keeps between updates, and how it divides the copies."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ecppo.agents.on_policy import LearnerState
from ecppo.agents.optimism.history import History
from ecppo.agents.optimism.lessons import Lessons
from ecppo.agents.optimism.novelty import NoveltyState
from ecppo.agents.optimism.progress import Progress
from ecppo.agents.optimism.settings import OptimisticSettings
from ecppo.agents.optimism.team import Roles
from ecppo.kernels.adam import AdamState
from ecppo.learning.model import Weights

# The `optimism` that gives scouts half of the copies.
_EVEN_WHEN_RISING, _EVEN_WHEN_STUCK, _EVEN_WHEN_BARREN = 150, 30, 10 / 3
_GOLDEN = 0.618034


class Search(NamedTuple):
    roles: Roles
    progress: Progress
    scout: Weights
    scout_learner: LearnerState
    novelty: NoveltyState
    bars: jax.Array
    """For each copy: see `lessons.bars`."""
    history: History
    lessons: Lessons
    imitation: AdamState

    def _stored_as(self) -> dict[str, Any]:
        others = self._asdict()
        return {
            "scout": {"weights": others.pop("scout"), "learner": others.pop("scout_learner")}
        } | others


def for_scouts(
    config: OptimisticSettings, progress: Progress, update: jax.Array, budget: ArrayLike
) -> jax.Array:
    """The copies whose next episodes scouts are to play."""
    weight = jnp.asarray(config.optimism)
    is_stuck = progress.is_stuck(update, config.optimism_patience)
    is_barren = progress.is_barren() & (update >= config.optimism_patience)
    even = jnp.where(is_stuck, _EVEN_WHEN_STUCK, _EVEN_WHEN_RISING)
    share = weight / (weight + jnp.where(is_barren, _EVEN_WHEN_BARREN, even))
    share *= update < config.optimism_until * budget
    # Dithered, so that even one copy scouts for its share of the time.
    return jnp.arange(config.num_envs) + (_GOLDEN * update + 0.5) % 1 < share * config.num_envs
