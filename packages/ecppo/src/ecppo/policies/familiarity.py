"""Fits a policy's familiarity to the states that its training met last."""

import functools
from typing import Any

import jax
import numpy as np

from ecppo.agents.base import Agent
from ecppo.core.familiarity import Familiarity
from ecppo.learning.late_states import LateStates
from ecppo.runtime import full_precision


def fit_familiarity(agent: Agent, weights: Any, late: LateStates) -> Familiarity:
    forward = jax.jit(functools.partial(inputs_and_draws, agent))
    arguments = weights, late.memories, late.observations
    leaves = jax.tree.leaves((weights, late, vars(agent.config)))
    if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
        shapes = Familiarity.shapes(*late.observations.shape)
        return jax.pure_callback(
            _fit, shapes, *forward(*arguments), late.filled, vmap_method="sequential"
        )
    # A compiled function runs at once even inside a trace, whose program then need not repeat it.
    return _fit(*forward.lower(*arguments).compile()(*arguments), late.filled)


def inputs_and_draws(
    agent: Agent, weights: Any, memory: Any, observations: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Return the network's inputs and the critic's draws, unmasked as the late states are."""
    inputs = agent.network_inputs(weights, observations)
    with full_precision():
        return inputs.astype(np.float32), agent.values(weights, memory, observations)[1]


def _fit(*arrays: Any) -> Familiarity:
    return Familiarity.fit(*map(np.asarray, arrays))
