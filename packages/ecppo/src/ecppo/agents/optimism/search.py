"""The search keeps this state between updates, and divides the environments by it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ecppo.agents.on_policy import LearnerState
from ecppo.agents.optimism.history import History
from ecppo.agents.optimism.novelty import NoveltyState
from ecppo.agents.optimism.paths import Paths
from ecppo.agents.optimism.progress import Progress
from ecppo.agents.optimism.settings import OptimisticSettings
from ecppo.agents.optimism.team import Roles
from ecppo.kernels.adam import AdamState
from ecppo.learning.model import Weights

# The `optimism` that gives scouts half of the environments.
_EVEN_WHEN_RISING, _EVEN_WHEN_STUCK, _EVEN_WITHOUT_SIGNAL = 150, 30, 10 / 3
_GOLDEN = 0.618034


class Search(NamedTuple):
    roles: Roles
    progress: Progress
    scout: Weights
    scout_learner: LearnerState
    novelty: NoveltyState
    baselines: jax.Array
    history: History
    paths: Paths
    imitation: AdamState

    def _stored_as(self) -> dict[str, Any]:
        others = self._asdict()
        return {
            "scout": {"weights": others.pop("scout"), "learner": others.pop("scout_learner")}
        } | others


def for_scouts(
    config: OptimisticSettings, progress: Progress, update: jax.Array, budget: ArrayLike
) -> jax.Array:
    """Mark the environments whose next episodes the scout is to play."""
    weight = jnp.asarray(config.optimism)
    is_stuck = progress.is_stuck(update, config.optimism_patience)
    has_no_signal = progress.has_no_signal() & (update >= config.optimism_patience)
    even = jnp.where(is_stuck, _EVEN_WHEN_STUCK, _EVEN_WHEN_RISING)
    share = weight / (weight + jnp.where(has_no_signal, _EVEN_WITHOUT_SIGNAL, even))
    share *= update < config.optimism_until * budget
    # Dithered, so that even one environment scouts for its share of the time.
    return jnp.arange(config.num_envs) + (_GOLDEN * update + 0.5) % 1 < share * config.num_envs
