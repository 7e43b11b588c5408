"""Ranks an uncertainty among those of the states that training met last."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from ecppo.agents.base import Agent
from ecppo.learning.late_states import LateStates

# Of the largest value. Another batch rounds a state's spread differently, and a state that ranked
# just above itself would lose its whole share, which is large where states repeat.
_ROUNDING = 1e-5


def late_uncertainties(agent: Agent, weights: Any, late: LateStates) -> jax.Array:
    """Under these weights, in rising order, with a NaN for each place that is not filled yet."""
    compute = jax.jit(functools.partial(_late_uncertainties, agent))
    if any(
        isinstance(leaf, jax.core.Tracer)
        for leaf in jax.tree.leaves((weights, late, vars(agent.config)))
    ):
        return compute(weights, late)
    # A compiled function runs at once even inside a trace, whose program then need not repeat it.
    return compute.lower(weights, late).compile()(weights, late)


def _late_uncertainties(agent: Agent, weights: Any, late: LateStates) -> jax.Array:
    _, draws = agent.values(weights, late.memories, late.observations)
    filled = jnp.arange(len(draws)) < late.filled
    slack = _ROUNDING * abs(draws).max(where=filled[:, None], initial=0)
    return jnp.sort(jnp.where(filled, draws.std(axis=-1) + slack, jnp.nan))


@jax.jit
def share_at_least(late: jax.Array, uncertainties: jax.Array) -> jax.Array:
    """The share of `late` that is no smaller than each of `uncertainties`; 0 for a NaN."""
    count = jnp.sum(~jnp.isnan(late))
    return jnp.float32(jnp.maximum(count - jnp.searchsorted(late, uncertainties), 0) / count)
