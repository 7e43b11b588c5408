"""Refuses instances of an environment that drive one simulator, and names what they share."""

import inspect
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ecppo.envs.copying import layers_of
from ecppo.envs.host.pool import Reader
from ecppo.envs.host.trials import STEPS, Playable, RandomPlayer, agree
from ecppo.envs.randomness import keeping_global_state
from ecppo.errors import UsageError

USE_ONE = "pass the environment or its factory with num_envs=1 and one seed, which needs just one"
_SEARCHING_PLAYS = 3
# Chance sets twelve numbers wholly apart from twelve others less than once in a million tries.
_CONFIRMING_PLAYS = 12
_DEPTH, _WIDTH = 4, 200


def require_separate(
    reader: Reader, first: Playable, second: Playable, envs: tuple[Any, Any] | None = None
) -> None:
    """Raise a UsageError if playing `second` changes what `first` shows.

    Args:
        reader: The reader of both pools.
        first: A pool of one instance.
        second: A pool of another instance.
        envs: Their instances, if both live in this process.
    """
    player = RandomPlayer(reader)

    @keeping_global_state()  # An environment that draws from them then repeats itself.
    def play(disturbed: bool, steps: int = STEPS) -> np.ndarray:
        step, rows = player.start(first, 0), []
        # The global generators are shared too, but that only changes which numbers are drawn.
        with keeping_global_state():
            disturb = player.start(second, 1) if disturbed else lambda: None
        for _ in range(steps):
            with keeping_global_state():
                disturb()
            rows.append(step())
        return np.stack(rows)

    if agree(play(False), play(True)) or not _is_systematic(play):
        return
    names = _shared_names(*envs, player.start(second, 1)) if envs else []
    state = " and ".join(names[:3]) or "something outside them, such as one simulator's process"
    raise UsageError(
        f"the instances of this environment share {state}: stepping one changed what another "
        f"showed, so their episodes would be mixed up. Give each its own simulator, or {USE_ONE}."
    )


def _is_systematic(play: Callable[..., np.ndarray]) -> bool:
    """Tell a disturbance from noise: find the number that it moves most, and test that afresh."""
    generator = np.random.default_rng(0)

    def gaps(count: int, steps: int, cell: Any) -> np.ndarray:
        # In a shuffled order, so that a drift from one episode to the next favours neither side.
        disturbed = generator.permutation(2 * count) < count
        plays = np.stack([play(flag, steps)[cell] for flag in disturbed], dtype=float)
        alone, beside = plays[~disturbed], plays[disturbed]
        gap = np.maximum(alone.min(0) - beside.max(0), beside.min(0) - alone.max(0))
        return gap / (np.ptp(plays, axis=0) + 1e-4 * np.abs(plays).max(0) + 1e-6)

    found = gaps(_SEARCHING_PLAYS, STEPS, ...)
    cell = np.unravel_index(found.argmax(), found.shape)
    return bool(found[cell] > 0 and gaps(_CONFIRMING_PLAYS, int(cell[0]) + 1, cell) > 0)


def _shared_names(first: Any, second: Any, step_second: Callable[[], Any]) -> list[str]:
    """Name what both instances can reach, and a step of the second changes."""
    before = {name: _contents(value) for name, value in _within_reach(first, second)}
    changed: dict[int, str] = {}
    for _ in range(2):  # One step may end an episode, and so lead back to the start.
        step_second()
        for name, value in _within_reach(first, second):
            if before.get(name) != _contents(value) and name not in changed.values():
                changed.setdefault(id(value), name)
    return list(changed.values())


def _within_reach(first: Any, second: Any) -> Iterator[tuple[str, Any]]:
    for layer, other in zip(layers_of(first), layers_of(second), strict=False):
        for name, value in vars(layer).items():
            if vars(other).get(name) is value:
                yield f"the attribute {name}", value
        for kind in type(layer).__mro__:
            for name, value in vars(kind).items():
                if inspect.isfunction(value):
                    yield from _variables_of(value)
                elif not name.startswith("__"):
                    yield f"{kind.__name__}.{name}", value


def _variables_of(function: Any) -> Iterator[tuple[str, Any]]:
    try:
        found = inspect.getclosurevars(function)
    except ValueError:  # One of them is not assigned yet.
        return
    for name, value in {**found.globals, **found.nonlocals}.items():
        yield f"the variable {name}", value


def _contents(value: Any, depth: int = _DEPTH) -> Any:
    """Give a record of `value` that later changes to it leave alone."""
    if isinstance(value, np.ndarray | np.generic):
        return hash(value.tobytes())
    if isinstance(value, int | float | str | bytes | None):
        return repr(value)
    if depth == 0 or inspect.ismodule(value) or inspect.isclass(value):
        return None
    parts = getattr(value, "__dict__", None) or value
    parts = list(parts.values()) if isinstance(parts, dict) else parts
    if not isinstance(parts, list | tuple | deque):
        return None
    return len(parts), [_contents(part, depth - 1) for part in list(parts)[:_WIDTH]]
