"""Rewards are scaled, so that learning does not depend on their magnitude.

`normalize_rewards` divides them by a running deviation. `scale_values` divides them by the value
unit, which is the reward that a critic's output of 1 stands for, and is kept with the weights.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from ecppo.core.reductions import flat
from ecppo.learning.collect import Episodes
from ecppo.learning.model import Values
from ecppo.learning.outliers import reward_limit
from ecppo.learning.settings import OnPolicySettings
from ecppo.learning.state import State
from ecppo.learning.trajectory import Trajectory


def scaled_rewards(
    config: OnPolicySettings,
    state: State,
    trajectory: Trajectory,
    remaining: jax.Array,
    *,
    by_rewards: bool = False,
) -> tuple[State, jax.Array]:
    """Return the rewards in the critic's unit, with the share `remaining` of the budget left.

    The unit is the largest discounted return or, if `by_rewards`, the largest reward.
    """
    if not (config.normalize_rewards or config.scale_values):
        return state, trajectory.rewards

    episodes, weights, rewards = state.episodes, state.weights, trajectory.rewards
    if config.normalize_rewards:
        steps = rewards, trajectory.ends
        episodes, rewards = jax.lax.scan(functools.partial(_normalise, config), episodes, steps)
        return state._replace(episodes=episodes), rewards

    def discount(before: jax.Array, step: Any) -> tuple[jax.Array, jax.Array]:
        discounted = config.gamma * before + step[0]
        return jnp.where(step[1], 0.0, discounted), discounted

    outliers, followed, unit = episodes.outliers.screen(rewards, weights.value_unit)
    carried = jnp.where(unit < weights.value_unit, 0.0, episodes.discounted_returns)
    carried, returns = jax.lax.scan(discount, carried, (followed, trajectory.ends))
    unit = grown_unit(unit, followed if by_rewards else returns, remaining)
    # A critic that does not learn could never catch up with a new unit.
    unit = jnp.where(config.learning_rate > 0, unit, weights.value_unit)
    state = state._replace(
        episodes=episodes._replace(discounted_returns=carried, outliers=outliers),
        weights=weights._replace(value_unit=unit),
    )
    return state, jnp.clip(rewards / unit_or_one(unit), -reward_limit(unit), reward_limit(unit))


def _normalise(
    config: OnPolicySettings, episodes: Episodes, step: Any
) -> tuple[Episodes, jax.Array]:
    reward, ends = step
    # Winsorised before it is carried, or one outlier would count in each step until it had decayed.
    discounted = episodes.return_moments.winsorise(
        config.gamma * episodes.discounted_returns + reward
    )
    moments = episodes.return_moments.add(discounted)
    carried = jnp.where(ends, 0.0, discounted)
    episodes = episodes._replace(discounted_returns=carried, return_moments=moments)
    return episodes, moments.scale(reward)


def grown_unit(unit: jax.Array, discounted_returns: jax.Array, remaining: jax.Array) -> jax.Array:
    """Move the unit up to the largest discounted return. It is 0 until a reward has been seen.

    A new unit makes every value wrong until the critic has relearned it. So the unit moves only by
    the share of the budget that is `remaining`, as the learning rate does, unless it has fallen
    behind by more than half.
    """
    peak = abs(flat(discounted_returns)).max()
    return jnp.maximum(unit + remaining * jnp.maximum(peak - unit, 0), peak / 2)


def in_new_unit(values: Values, old: jax.Array | None, new: jax.Array | None) -> Values:
    """Convert values from the `old` unit, so that a change of unit makes no advantage."""
    if old is None or new is None:
        return values
    ratio = unit_ratio(old, new)
    heads, draws = jax.tree.map(lambda rows: ratio * rows, (values.heads, values.draws))
    return Values(values.trained + (heads - values.heads), heads, draws)


def unit_ratio(old: jax.Array, new: jax.Array) -> jax.Array:
    """Return the factor on old values, which is 1 when the unit is first set, or reset."""
    return jnp.where((old == 0) | (old > new), 1.0, old / new)


def unit_or_one(unit: jax.Array | None) -> jax.Array:
    """Return the unit that divides rewards and multiplies values, or 1 if there is none yet."""
    return jnp.float32(1) if unit is None else jnp.where(unit == 0, 1.0, unit)
