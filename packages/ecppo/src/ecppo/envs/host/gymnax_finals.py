"""gymnax's Gymnasium forms reset within a step, and keep the final observation in `info`."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from gymnasium.vector import VectorObservationWrapper

from ecppo.envs.copying import layers_of

_FINAL = "final_observation"


def is_gymnax(env: Any) -> bool:
    """Say whether an environment or a vector is one of those forms, or wraps one."""
    return type(env.unwrapped).__module__ == "gymnax.wrappers.gym"


@contextlib.contextmanager
def showing_finals(envs: Sequence[Any]) -> Iterator[None]:
    """Make such single environments end an episode on its final observation, as Gymnasium's do.

    The change is made below their wrappers, so that each of those works on the right observation.
    """
    cores = [env.unwrapped for env in envs]
    for core in cores:
        core.step = functools.partial(_step_to_final, type(core).step, core)
    try:
        yield
    finally:
        for core in cores:
            del core.step


def _step_to_final(step: Callable[..., Any], core: Any, action: Any) -> tuple[Any, ...]:
    _, *outcome, info = step(core, action)
    return info[_FINAL], *outcome, info


def vector_finals(vector: Any, info: dict[str, Any]) -> Any:
    """Give the final observations of such a vector, as its wrappers would show them."""
    finals = info[_FINAL]
    for layer in reversed(list(layers_of(vector))):
        if isinstance(layer, VectorObservationWrapper):
            finals = layer.observations(finals)
    return finals
