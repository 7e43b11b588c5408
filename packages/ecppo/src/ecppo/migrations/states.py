"""Renews the parts of an agent's state that an earlier release lacked or laid out otherwise."""

import functools
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence

import jax
import numpy as np

from ecppo.agents.base import Agent
from ecppo.core.arrays import Arrays, to_arrays, under, within
from ecppo.envs.base import StandIn

# Each is renewed whole. Some formats had several layouts, so their version cannot say which is.
_PARTS = {
    "late_states": None,
    "episodes/outliers": None,
    "learner/search/paths": (
        "This run kept single steps for self-imitation, and goes on with whole paths instead."
    ),
    "learner/search": (
        "This run began with the gate of release 0.2, and goes on with scouts. Its policy and "
        "critic are kept, and its search starts anew."
    ),
}
_RENAMED = {
    "learner/search/bars": "learner/search/baselines",
    "learner/search/lessons/sizes": "learner/search/paths/advantages",
    "learner/search/lessons": "learner/search/paths",
}
# The first scouts lacked these arrays. They are added, and the rest of the search is kept.
_ADDED = ("learner/search/history/", "learner/search/novelty/visits/counts")


def upgrade_state(
    state: Arrays, run_format: int, names: Iterable[str], fresh: Callable[[], Arrays]
) -> Arrays:
    """Return a state with the arrays `names`. `fresh` makes the state of a new run."""
    if run_format > 4:
        return state
    wanted, fresh, notices = dict.fromkeys(names, np.empty(0)), functools.cache(fresh), []
    state = renamed(state, _RENAMED)
    state = {n: fresh()[n] for n in wanted if n.startswith(_ADDED) and n not in state} | state
    for part, notice in _PARTS.items():
        if within(part, state).keys() != within(part, wanted).keys():
            kept = {name: array for name, array in state.items() if not name.startswith(f"{part}/")}
            state = kept | under(part, within(part, fresh()))
            notices += [notice] if notice else []
    if notices:
        warnings.warn(notices[-1], stacklevel=1)
    return state


def fresh_states(agent: Agent, seeds: Sequence[int]) -> Arrays:
    """Initialise these seeds without an environment, along a leading axis."""
    init = jax.jit(functools.partial(agent.init, StandIn(agent.spaces)))
    states = [to_arrays(init(jax.random.key(seed))) for seed in seeds]
    return {name: np.stack([state[name] for state in states]) for name in states[0]}


def upgrade_learner_state(stored: Arrays, version: int, fresh: Arrays) -> Arrays:
    """Bring a Learner's arrays up to the layout of the `fresh` ones."""
    if version > 2:
        return stored
    moved = {
        "moments": "carry/moments",
        "memory": "carry/memory",
        "rollout/actions": "rollout/extras/actions",
        "rollout/log_probs": "rollout/extras/log_probs",
        "rollout/final_observations": "rollout/next_observations",
    }
    arrays = renamed({n: a for n, a in stored.items() if not n.startswith("state/")}, moved)
    ended = stored["rollout/terminated"] | stored["rollout/truncated"]
    arrays["carry/restarted"] = np.asarray(ended[: stored["time"]].any(axis=0))
    if (masks := stored.get("rollout/masks")) is not None:
        arrays["rollout/next_masks"] = np.roll(masks, -1, axis=0) & ~ended[..., None]
    arrays |= under("returns", within("state/episodes/returns", stored))
    arrays |= under("resets", within("resets", fresh)) | {
        "rollout/actions": fresh["rollout/actions"]
    }
    arrays["resets/ended"] = ended[stored["time"] - 1] & (stored["time"] > 0)
    arrays["is_restarted"] = np.array(False)
    new = within("state", fresh)
    return arrays | under("state", upgrade_state(within("state", stored), 4, new, lambda: new))


def renamed(arrays: Arrays, moved: Mapping[str, str]) -> Arrays:
    """Move each array from the first of the `moved` prefixes that it has to its new one."""

    def new_name(name: str) -> str:
        old = next((old for old in moved if f"{name}/".startswith(f"{old}/")), None)
        return name if old is None else moved[old] + name[len(old) :]

    return {new_name(name): array for name, array in arrays.items()}
