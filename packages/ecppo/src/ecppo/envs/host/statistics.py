"""Finds wrappers with running statistics, which no checkpoint, policy or export would hold."""

import copy
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AsyncVectorEnv

from ecppo.envs.copying import layers_of
from ecppo.envs.origin import all_layers
from ecppo.envs.randomness import keeping_global_state

# Where Gymnasium's normalisers keep their statistics, and what those are of.
_HELD_IN = {"obs_rms": "observations", "return_rms": "rewards"}
_IS_UPDATING = "update_running_mean"
_STEPS = 8


def unsaved_statistics(env: Any) -> str | None:
    """Say which wrappers of an environment or a vector keep them, and what to do instead."""
    found = {kind: type(layer).__name__ for layer in all_layers(env) if (kind := _kept_by(layer))}
    if isinstance(core := env.unwrapped, AsyncVectorEnv):
        for name, kind in _HELD_IN.items():
            is_held = all(all(core.call("has_wrapper_attr", n)) for n in (name, _IS_UPDATING))
            if is_held and any(core.get_attr(_IS_UPDATING)):
                found[kind] = f"Normalize{kind[:-1].title()}"
    if not found:
        return None
    causes = (f"{name} keeps running statistics of the {kind}" for kind, name in found.items())
    return (
        f"the wrapper {' and '.join(causes)}. They are not saved, so evaluation, a resumed run and "
        "an exported policy would see other numbers than training did. Remove "
        f"{'both' if len(found) > 1 else 'it'} and set "
        f"{' and '.join(f'normalize_{kind}=True' for kind in found)}, whose statistics are saved."
    )


def _kept_by(layer: Any) -> str | None:
    for name, kind in _HELD_IN.items():
        if name in vars(layer) and hasattr(type(layer), _IS_UPDATING):
            return kind if getattr(layer, _IS_UPDATING) else None
    if not isinstance(layer, gymnasium.Wrapper):
        return None
    # Others are not tried, since they may log or record what they are shown.
    may_scale = isinstance(layer, gymnasium.ObservationWrapper) or _holds_array(
        [value for name, value in vars(layer).items() if name != "env"],
        layer.env.observation_space.shape,
    )
    return "observations" if may_scale and _remembers_observations(layer) else None


def _holds_array(values: Any, shape: Any, depth: int = 2) -> bool:
    return depth > 0 and any(
        value.shape == shape and value.dtype.kind == "f"
        if isinstance(value, np.ndarray)
        else not isinstance(value, gymnasium.Space)
        and _holds_array(getattr(value, "__dict__", {}).values(), shape, depth - 1)
        for value in values
    )


def _remembers_observations(wrapper: gymnasium.Wrapper) -> bool:
    """Say whether what it shows in one episode depends on the observations of the one before.

    Copies of it are played around a stand-in, so neither it nor the environment is touched.
    """

    def episode_after(earlier_seed: int) -> list[Any]:
        inner = _Samples(wrapper.env)
        clone = copy.deepcopy(wrapper, {id(layer): inner for layer in layers_of(wrapper.env)})
        actions = copy.deepcopy(clone.action_space)
        for seed in (earlier_seed, 0):
            inner.observation_space.seed(seed)
            actions.seed(0)
            shown = [clone.reset(seed=0)[0]]
            shown += [clone.step(actions.sample())[0] for _ in range(_STEPS)]
        return shown

    try:
        with keeping_global_state():
            first, again, other = map(episode_after, (1, 1, 2))
        return data_equivalence(first, again) and not data_equivalence(first, other)
    except Exception:  # It cannot be copied, or needs more of the environment than its spaces.
        return False


class _Samples(gymnasium.Env):
    """Shows samples of another environment's observation space."""

    def __init__(self, env: gymnasium.Env) -> None:
        self.observation_space = space = copy.deepcopy(env.observation_space)
        self.action_space = env.action_space
        if isinstance(space, gymnasium.spaces.Box) and space.low.dtype.kind == "f":
            # Samples between placeholder bounds near the largest float would overflow.
            low, high = (np.clip(bound, -1e3, 1e3) for bound in (space.low, space.high))
            self.observation_space = gymnasium.spaces.Box(low, high, dtype=low.dtype.type)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        return self.observation_space.sample(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        return self.observation_space.sample(), 0.0, False, False, {}
