"""Scales rewards, so that no size of them is special.

`normalize_rewards` divides them by a running deviation. `scale_values` divides them by the value
unit, which is the reward that a critic's output of 1 stands for, and is kept with the weights.
"""

from typing import Any

import jax
import jax.numpy as jnp

from ecppo.config.settings import FilledConfig
from ecppo.core.reductions import flat
from ecppo.learning.collect import Episodes
from ecppo.learning.model import Values
from ecppo.learning.state import State
from ecppo.learning.trajectory import Trajectory


def scaled_rewards(
    config: FilledConfig,
    state: State,
    trajectory: Trajectory,
    remaining: jax.Array,
    *,
    by_rewards: bool = False,
) -> tuple[State, jax.Array]:
    """The rewards in the critic's unit, with the share `remaining` of the budget left.

    The unit is the largest discounted return or, if `by_rewards`, the largest reward.
    """
    if not (config.normalize_rewards or config.scale_values):
        return state, trajectory.rewards

    def advance(episodes: Episodes, step: Any) -> tuple[Episodes, Any]:
        reward, ends = step
        discounted = config.gamma * episodes.discounted_returns + reward
        episodes = episodes._replace(discounted_returns=jnp.where(ends, 0.0, discounted))
        if not config.normalize_rewards:
            return episodes, discounted
        moments = episodes.return_moments.add(discounted)
        return episodes._replace(return_moments=moments), moments.scale(reward)

    episodes, by_step = jax.lax.scan(advance, state.episodes, (trajectory.rewards, trajectory.ends))
    state, weights = state._replace(episodes=episodes), state.weights
    if config.normalize_rewards:
        return state, by_step
    unit = grown_unit(weights.value_unit, trajectory.rewards if by_rewards else by_step, remaining)
    # A critic that does not learn could never catch up with a new unit.
    unit = jnp.where(config.learning_rate > 0, unit, weights.value_unit)
    state = state._replace(weights=weights._replace(value_unit=unit))
    return state, trajectory.rewards / usable(unit)


def grown_unit(unit: jax.Array, discounted_returns: jax.Array, remaining: jax.Array) -> jax.Array:
    """Move the unit up to the largest discounted return. It is 0 until a reward has been seen.

    A new unit makes every value wrong until the critic has relearned it. So the unit moves only by
    the share of the budget that is `remaining`, as the learning rate does, unless it has fallen
    behind by more than half.
    """
    peak = abs(flat(discounted_returns)).max()
    return jnp.maximum(unit + remaining * jnp.maximum(peak - unit, 0), peak / 2)


def in_new_unit(values: Values, old: jax.Array | None, new: jax.Array | None) -> Values:
    """What the critic believed under the `old` unit, so that only news makes an advantage."""
    if old is None or new is None:
        return values
    ratio = jnp.where(old == 0, 1.0, old / new)
    heads, draws = jax.tree.map(lambda rows: ratio * rows, (values.heads, values.draws))
    return Values(values.trained + (heads - values.heads), heads, draws)


def usable(unit: jax.Array | None) -> jax.Array:
    """What to divide rewards by, and multiply values by."""
    return jnp.float32(1) if unit is None else jnp.where(unit == 0, 1.0, unit)
