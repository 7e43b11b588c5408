"""What an environment observes and accepts, in a form that is stored with a run."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.serialization import to_state_dict

from ecppo.core.distributions import Categorical, Distribution, Gaussian
from ecppo.errors import UsageError


def _is_shape(node: Any) -> bool:
    return isinstance(node, list)


def _as_dicts(observation: Any) -> Any:
    """Tuples and dataclasses become dicts; a list is data, as in `[0.1, 0.2]`."""
    if isinstance(observation, dict):
        return {str(name): _as_dicts(part) for name, part in observation.items()}
    if isinstance(observation, list):
        return np.asarray(observation)
    converted = to_state_dict(observation)
    return _as_dicts(converted) if isinstance(converted, dict) else converted


@dataclass(frozen=True)
class Spaces:
    shapes: Any
    """One observation's shape as a list, or nested dicts of them."""
    categories: int | None
    """Set if an observation is one of so many integers, which networks then see one-hot."""
    first_category: int
    actions: Distribution

    @staticmethod
    def describe(observation: Any, observation_space: Any, action_space: Any) -> "Spaces":
        """From an example observation and gymnax or Gymnasium spaces."""
        shapes = jax.tree.map(lambda part: list(np.shape(part)), _as_dicts(observation))
        is_index = shapes == [] and type(observation_space).__name__ == "Discrete"
        if not is_index:
            return Spaces(shapes, None, 0, _actions(action_space))
        return Spaces(shapes, *_size_and_start(observation_space), _actions(action_space))

    @property
    def features(self) -> int:
        return self.categories or sum(map(math.prod, jax.tree.leaves(self.shapes, _is_shape)))

    def flatten(self, observations: Any) -> jax.Array:
        """Observations with any leading axes, as float32 [..., features]."""
        parts, structure = jax.tree.flatten(_as_dicts(observations))
        shapes, expected = jax.tree.flatten(self.shapes, _is_shape)
        if str(structure) != str(expected):
            raise UsageError(f"an observation must be laid out as {self.shapes}, not {structure}.")
        flat = []
        for part, shape in zip(map(jnp.asarray, parts), shapes, strict=True):
            leading = part.shape[: max(part.ndim - len(shape), 0)]
            if part.shape != (*leading, *shape):
                raise UsageError(f"an observation's shape must end in {shape}, not {part.shape}.")
            flat.append(part.reshape(*leading, math.prod(shape)).astype(jnp.float32))
        joined = jnp.concatenate(flat, axis=-1)
        if self.categories:
            return jnp.float32(joined == self.first_category + jnp.arange(self.categories))
        return joined

    def unflatten(self, features: jax.Array) -> Any:
        """One flat observation in its own shape again."""
        if self.categories:
            return features
        shapes, structure = jax.tree.flatten(self.shapes, _is_shape)
        parts = jnp.split(features, np.cumsum([math.prod(shape) for shape in shapes])[:-1])
        return jax.tree.unflatten(structure, map(jnp.reshape, parts, shapes))

    def to_json(self) -> dict[str, Any]:
        actions = asdict(self.actions)
        if isinstance(self.actions, Gaussian):  # JSON has no infinity, so bounds are text.
            actions |= {bound: list(map(repr, actions[bound])) for bound in ("low", "high")}
        return asdict(self) | {"actions": actions}

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "Spaces":
        actions = stored["actions"]
        distribution: Distribution
        if "size" in actions:
            distribution = Categorical(actions["size"], actions["start"])
        else:
            low, high = (tuple(map(float, actions[bound])) for bound in ("low", "high"))
            distribution = Gaussian(tuple(actions["shape"]), low, high)
        return Spaces(
            stored["shapes"], stored["categories"], stored["first_category"], distribution
        )


def _size_and_start(discrete: Any) -> tuple[int, int]:
    return int(discrete.n), int(getattr(discrete, "start", 0))


def _actions(space: Any) -> Distribution:
    # By attribute, since gymnax, Gymnasium and their imitators each have classes of their own.
    if hasattr(space, "n") and not getattr(space, "shape", ()):
        return Categorical(*_size_and_start(space))
    if hasattr(space, "low") and np.issubdtype(getattr(space, "dtype", np.float32), np.floating):
        shape = tuple(int(size) for size in np.atleast_1d(space.shape))
        low, high = (
            tuple(np.broadcast_to(bound, shape).astype(float).ravel().tolist())
            for bound in (space.low, space.high)
        )
        return Gaussian(shape, low, high)
    raise UsageError(
        f"the action space {space!r} is not supported; use a Discrete or a floating-point Box."
    )
