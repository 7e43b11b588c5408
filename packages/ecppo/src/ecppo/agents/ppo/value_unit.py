"""The reward that a critic's output of 1 stands for, so that no scale of rewards is special."""

import jax
import jax.numpy as jnp

from ecppo.agents.ppo.model import Values


def grown_unit(unit: jax.Array, discounted_returns: jax.Array, remaining: jax.Array) -> jax.Array:
    """Move the unit up to the largest discounted return. It is 0 until a reward has been seen.

    A new unit makes every value wrong until the critic has relearned it. So the unit moves only by
    the share of the budget that is `remaining`, as the learning rate does, unless it has fallen
    behind by more than half.
    """
    peak = abs(discounted_returns).max()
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
