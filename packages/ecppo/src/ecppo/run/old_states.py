"""Fills in what the state of an earlier release lacks, so that its run can go on."""

import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from ecppo.learning.collect import Episodes
from ecppo.learning.state import State
from ecppo.store.arrays import Arrays, to_arrays, under, within, zeros_for

_SEARCH = "learner/search"
# By a part of the state that only that kind has: what starts anew, and the notice.
_EARLIER = {
    "gate": (
        _SEARCH,
        "This run began with the gate of release 0.2, and goes on with scouts. Its policy and "
        "critic are kept, and its search starts anew.",
    ),
    "lessons/odds": (
        f"{_SEARCH}/lessons",
        "This run kept single steps as its lessons, and goes on with whole paths in their place.",
    ),
}


def completed(agent: Any, state: Arrays, shapes: State, seeds: Sequence[int] | None) -> Arrays:
    """The arrays of a `state` of today's `shapes`, with an axis of these `seeds` if given."""
    if not within("late_states", state):  # Formats 1 and 2 kept none.
        state = state | under("late_states", zeros_for(shapes.late_states))
    if isinstance(shapes.episodes, Episodes) and not within("episodes/outliers", state):
        state = state | under("episodes/outliers", zeros_for(shapes.episodes.outliers))
    return _with_scouts(agent, state, seeds)


def _with_scouts(agent: Any, state: Arrays, seeds: Sequence[int] | None) -> Arrays:
    found = [kind for part, kind in _EARLIER.items() if within(f"{_SEARCH}/{part}", state)]
    if not found:
        return state
    outdated, notice = found[0]
    warnings.warn(notice, stacklevel=1)
    init = jax.jit(lambda key: agent._init_learner(agent.init_weights(key), key).search)
    fresh = [to_arrays(init(jax.random.key(seed))) for seed in seeds or [agent.config.seed]]
    search = {name: np.stack([each[name] for each in fresh]) for name in fresh[0]}
    kept = {name: array for name, array in state.items() if not name.startswith(f"{outdated}/")}
    return under(_SEARCH, search if seeds else fresh[0]) | kept


def with_next_masks(learner: Arrays) -> Arrays:
    """Add to a Learner's unfinished rollout the masks of what each step led to, where known."""
    if (masks := learner.get("rollout/masks")) is None:
        return learner
    ended = learner["rollout/terminated"] | learner["rollout/truncated"]
    return learner | {"rollout/final_masks": np.roll(masks, -1, axis=0) & ~ended[..., None]}
