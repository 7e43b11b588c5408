"""Lets a run that searched with release 0.2's gate go on with scouts."""

import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from ecppo.store.arrays import Arrays, to_arrays, under, within

_SEARCH = "learner/search"


def with_scouts(agent: Any, state: Arrays, seeds: Sequence[int] | None) -> Arrays:
    """The arrays of a `state`, with an axis of these `seeds` if given, and a new search if due."""
    if not within(f"{_SEARCH}/gate", state):
        return state
    warnings.warn(
        "This run began with the gate of release 0.2, and goes on with scouts. Its policy and "
        "critic are kept, and its search starts anew.",
        stacklevel=1,
    )
    init = jax.jit(lambda key: agent._init_learner(agent.init_weights(key), key).search)
    fresh = [to_arrays(init(jax.random.key(seed))) for seed in seeds or [agent.config.seed]]
    search = {name: np.stack([each[name] for each in fresh]) for name in fresh[0]}
    kept = {name: array for name, array in state.items() if not name.startswith(f"{_SEARCH}/")}
    return kept | under(_SEARCH, search if seeds else fresh[0])
