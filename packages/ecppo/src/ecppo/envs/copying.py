"""Copies of a user's environment that keep the edits made to it since it was constructed."""

import copy
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils import EzPickle
from gymnasium.utils.env_checker import data_equivalence

from ecppo.errors import UsageError

_COMPARED_STEPS = 50
_USE_A_FACTORY = (
    "Pass a function that constructs and edits a new one each time it is called. Or pass one "
    "environment with num_envs=1 and one seed, to train on that very object."
)


def shallow_copy(env: Any) -> Any:
    """Make a shallow copy of a JAX environment, and of those that it wraps.

    Methods jitted with a static `self` are cached by its identity, so the object itself would go
    on running as it was when first traced.
    """
    return _shallow_copy(env, {})


def _shallow_copy(env: Any, seen: dict[int, Any]) -> Any:
    if id(env) in seen:
        return seen[id(env)]
    is_plain = hasattr(env, "__dict__") and type(env).__new__ is object.__new__
    slots = getattr(type(env), "__slots__", ())
    if slots or not (is_plain and hasattr(env, "step")):
        return env
    clone = seen[id(env)] = object.__new__(type(env))
    vars(clone).update({name: _shallow_copy(value, seen) for name, value in vars(env).items()})
    return clone


def layers_of(env: Any, seen: set[int] | None = None) -> Iterator[Any]:
    """Yield an environment and those that it wraps, outermost first."""
    seen = set() if seen is None else seen
    if id(env) not in seen and hasattr(env, "step") and hasattr(env, "__dict__"):
        seen.add(id(env))
        yield env
        for value in list(vars(env).values()):
            yield from layers_of(value, seen)


def attributes_of(env: Any) -> dict[tuple[int, str], Any]:
    """Give the attributes of an environment and of those that it wraps, by depth and name."""
    layers = enumerate(layers_of(env))
    return {(depth, name): value for depth, layer in layers for name, value in vars(layer).items()}


def changed_since(before: dict[Any, Any], now: dict[Any, Any]) -> set[tuple[int, str]]:
    """Name the attributes that were assigned between two results of `attributes_of`."""
    return {key for key, value in now.items() if before.get(key) is not value}


def deep_copy(env: Any, stand_ins: dict[int, Any] | None = None) -> Any:
    """Make a deep copy of a Gymnasium environment or vector.

    Args:
        env: What to copy.
        stand_ins: What to use in place of parts that cannot be copied, by the id of each.

    Raises:
        UsageError: If it cannot be copied.
    """
    memo = dict(stand_ins or {})
    for inner in _rebuilt_by_pickle(env, set(memo)):
        _copy_with_edits(inner, memo)
    try:
        return copy.deepcopy(env, memo)
    except Exception as error:
        raise UsageError(f"the environment cannot be copied ({error}). {_USE_A_FACTORY}") from error


def require_faithful_copies(env: gymnasium.Env) -> None:
    """Raise a UsageError if a part that cannot be copied, such as a Box2D world, was edited.

    Only play can show that, so an environment with such a part is reset and stepped.
    """
    for inner in _rebuilt_by_pickle(env, set()):
        clone, skipped = _copy_with_edits(inner, {})
        with clone:
            if not skipped:
                continue
            expected = _random_rollout(clone)
        with _copy_with_edits(inner, {})[0] as second:
            repeats = data_equivalence(expected, _random_rollout(second))
        if repeats and not data_equivalence(expected, _random_rollout(inner)):
            raise UsageError(
                f"copies of this {type(inner).__name__} play differently from it, since its "
                f"{', '.join(skipped)} cannot be copied. {_USE_A_FACTORY}"
            )


def loses_edits_in_pickle(env: Any) -> bool:
    """Say whether pickle would rebuild some part of `env` from its constructor's arguments."""
    return any(True for _ in _rebuilt_by_pickle(env, set()))


def _rebuilt_by_pickle(node: Any, seen: set[int]) -> Iterator[Any]:
    """Yield the environments in `node` that a deep copy would only rebuild, innermost first."""
    if id(node) in seen:
        return
    seen.add(id(node))
    is_env = isinstance(node, gymnasium.Env | gymnasium.vector.VectorEnv)
    children = vars(node) if is_env else node
    if isinstance(children, dict | list | tuple):
        for child in children.values() if isinstance(children, dict) else children:
            yield from _rebuilt_by_pickle(child, seen)
    if is_env and isinstance(node, EzPickle):
        yield node


def _copy_with_edits(env: Any, memo: dict[int, Any]) -> tuple[Any, list[str]]:
    """Construct `env` anew and copy its attributes over. Also names those that would not copy."""
    state = copy.deepcopy(EzPickle.__getstate__(env), memo)
    clone = memo[id(env)] = type(env)(*state["_ezpickle_args"], **state["_ezpickle_kwargs"])
    skipped = []
    for name, value in vars(env).items():
        attempt = dict(memo)  # A failed copy leaves half-made objects in its memo.
        try:
            vars(clone)[name] = copy.deepcopy(value, attempt)
            memo.update(attempt)
        except Exception:
            skipped.append(name)
    return clone, skipped


def _random_rollout(env: gymnasium.Env) -> list[Any]:
    actions = copy.deepcopy(env.action_space)
    actions.seed(0)
    record = [copy.deepcopy(env.reset(seed=0)[0])]
    for _ in range(_COMPARED_STEPS):
        observation, reward, *flags, _ = env.step(actions.sample())
        record.append((copy.deepcopy(observation), np.asarray(reward, float)))
        if any(flags):
            break
    return record
