"""`Spaces` describes an environment's observations and actions, and is stored with a run.

Other libraries' spaces are read by attribute, since gymnax, Gymnasium and their imitators each
have classes of their own.
"""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax.serialization import to_state_dict

from ecppo.core.columns import Columns
from ecppo.core.distributions import Categorical, Distribution, Gaussian, MultiCategorical
from ecppo.errors import UsageError, shown

MASK = "action_mask"
MAX_CATEGORIES = 2**20
MAX_INTEGER_ACTIONS = 10_000


def _is_shape(node: Any) -> bool:
    return isinstance(node, list)


def _as_dicts(observation: Any) -> Any:
    """Convert tuples and dataclasses to dicts. A list is data, as in `[0.1, 0.2]`."""
    if isinstance(observation, Mapping):
        return {str(name): _as_dicts(part) for name, part in observation.items()}
    if isinstance(observation, list):
        return np.asarray(observation)
    if isinstance(observation, tuple):
        names = getattr(observation, "_fields", range(len(observation)))
        return _as_dicts(dict(zip(names, observation, strict=True)))
    converted = to_state_dict(observation)
    return _as_dicts(converted) if isinstance(converted, dict) else converted


class Logged(NamedTuple):
    rows: int = 0
    """A cut-off episode counts one more, for its last observation."""
    terminations: int = 0


@dataclass(frozen=True)
class Spaces:
    shapes: Any
    """An observation's shape is a list, or nested dicts of lists."""
    categories: int | None
    """This is set if an observation is one of so many integers, which networks then see one-hot."""
    first_category: int
    actions: Distribution
    one_hot: dict[str, list[list[int]]] = field(default_factory=dict)
    """This maps the path of each other one-hot part to the [size, start] of its integers."""
    masked: bool = False
    """If true, each observation comes with a mask of the actions that are allowed."""
    bytes_kept: bool = False
    """If true, an observation is an image that `flatten` leaves as uint8."""
    byte_parts: list[str] = field(default_factory=list)
    """These are the paths of uint8 images beside other parts. `flatten` scales them to [0, 1]."""
    holds_integers: bool = field(default=False, compare=False)
    """If true, the largest part holds integers. Only defaults need it, so it is not stored."""
    fits_bytes: bool = field(default=False, compare=False)
    """If true, the features are all 0 or 1, or an image's in [0, 1]. It is not stored either."""
    logged: Logged = field(default=Logged(), compare=False)
    """This sums up a run's log. Only defaults need it, too."""
    columns: Columns | None = field(default=None, compare=False)
    """If the spaces come from a table, these are its names for the observation and the action."""

    @staticmethod
    def describe(
        observation: Any,
        observation_space: Any,
        action_space: Any,
        *,
        masked: bool = False,
        keep_bytes: bool = False,
        byte_parts: bool = True,
        one_hot_parts: bool = True,
        scale_actions: bool = True,
    ) -> "Spaces":
        """Describe the spaces from an example observation and gymnax or Gymnasium spaces.

        Args:
            observation: One observation, or its shapes and dtypes.
            observation_space: Says which parts are discrete; None if that is unknown.
            action_space: A library's space, or a ready distribution.
            masked: Whether actions are masked.
            keep_bytes: Leave a uint8 image as bytes, which an encoder scales.
            byte_parts: With `keep_bytes`, an image inside a dict or tuple counts from 0 to 1 too.
            one_hot_parts: Encode MultiDiscrete observations, and discrete parts of others.
            scale_actions: Let the Gaussian live in [-1, 1].

        Raises:
            UsageError: If a space is not supported, or cannot be masked.
        """
        parts = _as_dicts(observation)
        shapes = jax.tree.map(lambda part: list(np.shape(part)), parts)
        actions = _actions(action_space, scale_actions)
        if masked and isinstance(actions, Gaussian):
            raise UsageError(f"action_mask needs discrete actions, not {shown(action_space)}.")
        if shapes == [] and _kind(observation_space) == "Discrete":
            ((size, start),) = _integers(observation_space)
            return Spaces(shapes, size, start, actions, masked=masked, fits_bytes=True)
        one_hot = _discrete_parts(observation_space, shapes, "") if one_hot_parts else {}
        if (width := sum(size for part in one_hot.values() for size, _ in part)) > MAX_CATEGORIES:
            raise UsageError(
                f"the observation's discrete parts have {width:,} categories, and at most "
                f"{MAX_CATEGORIES:,} can be one-hot. Set one_hot_parts=False to read them as "
                "numbers."
            )
        arrays = _by_path(parts) if keep_bytes and (byte_parts or _is_shape(shapes)) else {}
        images = [path for path in arrays if path not in one_hot and _is_image(path, arrays[path])]
        largest = max(jax.tree.leaves(parts), key=lambda x: math.prod(np.shape(x)), default=None)
        integers = np.dtype(getattr(largest, "dtype", float)).kind in "iu"
        spaces = Spaces(shapes, None, 0, actions, one_hot, masked, holds_integers=integers)
        fits_bytes = _is_unit_image(observation_space, shapes) or all(
            path in one_hot or np.dtype(getattr(part, "dtype", float)).kind == "b"
            for path, part in _by_path(parts).items()
        )
        spaces = dataclasses.replace(spaces, fits_bytes=fits_bytes)
        if images and len(arrays) == 1:
            return dataclasses.replace(spaces, bytes_kept=True)
        return dataclasses.replace(spaces, byte_parts=images)

    @property
    def features(self) -> int:
        return self.categories or sum(map(math.prod, self.encoded_shapes()))

    def flatten(self, observations: Any) -> jax.Array:
        """Flatten observations to [..., features], as float32 unless `bytes_kept`."""
        parts, structure = jax.tree.flatten(_as_dicts(observations))
        shapes, expected = jax.tree.flatten(self.shapes, _is_shape)
        if str(structure) != str(expected):
            raise UsageError(f"an observation must be laid out as {self.shapes}, not {structure}.")
        flat = []
        for path, part, shape in zip(self._paths, map(jnp.asarray, parts), shapes, strict=True):
            leading = part.shape[: max(part.ndim - len(shape), 0)]
            if part.shape != (*leading, *shape):
                raise UsageError(f"an observation's shape must end in {shape}, not {part.shape}.")
            part = part.reshape(*leading, math.prod(shape))
            if path in self.one_hot:
                part = _one_hot(part, self.one_hot[path])
            part = part.astype(jnp.uint8 if self.bytes_kept else jnp.float32)
            flat.append(part / 255 if path in self.byte_parts else part)
        joined = jnp.concatenate(flat, axis=-1)
        if self.categories:
            return jnp.float32(joined == self.first_category + jnp.arange(self.categories))
        return joined

    def unflatten(self, features: jax.Array) -> Any:
        """Restore the shape of one flat observation. One-hot parts stay vectors."""
        if self.categories:
            return features
        shapes, structure = self.encoded_shapes(), jax.tree.structure(self.shapes, _is_shape)
        parts = jnp.split(features, np.cumsum([math.prod(shape) for shape in shapes])[:-1])
        return jax.tree.unflatten(structure, map(jnp.reshape, parts, shapes))

    @property
    def raw_size(self) -> int:
        """Count the numbers in an observation, before any is made one-hot."""
        return sum(map(math.prod, self.shapes_by_path().values()))

    def from_raw_rows(self, rows: np.ndarray) -> Any:
        """Give rows [..., raw_size] the structure and the shapes of observations."""
        shapes = self.shapes_by_path()
        parts = np.split(rows, np.cumsum(list(map(math.prod, shapes.values())))[:-1], axis=-1)
        named = zip(shapes.items(), parts, strict=True)
        return self.nest(
            {path: x.reshape((*rows.shape[:-1], *shape)) for (path, shape), x in named}
        )

    def to_raw_rows(self, features: np.ndarray) -> np.ndarray:
        """Invert `flatten`, but leave the parts side by side, as [..., raw_size]."""
        parts, ranges, start = [], self.integer_ranges(), 0
        for path, shape in self.shapes_by_path().items():
            for size, first in ranges.get(path, [[math.prod(shape), 0]]):
                part, start = features[..., start : start + size], start + size
                if path in ranges:
                    part = (first + part.argmax(axis=-1, keepdims=True)).astype(np.float32)
                parts.append(np.round(255 * part) if path in self.byte_parts else part)
        return np.concatenate(parts, axis=-1)

    def mask_of(self, observations: Any) -> jax.Array | None:
        """Return the action mask in raw observations as bool [..., actions.size], or None."""
        if not (self.masked and isinstance(self.shapes, dict) and MASK in self.shapes):
            return None
        masks = _in_order(_as_dicts(observations)[MASK])
        flat = [
            jnp.reshape(mask, (*jnp.shape(mask)[: jnp.ndim(mask) - len(shape)], math.prod(shape)))
            for mask, shape in zip(masks, _in_order(self.shapes[MASK]), strict=True)
        ]
        return jnp.concatenate(flat, axis=-1) != 0

    def to_json(self) -> dict[str, Any]:
        actions = asdict(self.actions)
        if isinstance(self.actions, Gaussian):  # JSON has no infinity, so bounds are text.
            actions |= {bound: list(map(repr, actions[bound])) for bound in ("low", "high")}
        stored = asdict(self) | {"actions": actions}
        del stored["holds_integers"], stored["fits_bytes"], stored["logged"]
        return {name: x for name, x in stored.items() if x is not None or name != "columns"}

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "Spaces":
        """Invert `to_json`. Fields that earlier formats lack take their defaults."""
        actions: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in stored["actions"].items()
        }
        if "low" in actions:
            actions |= {bound: tuple(map(float, actions[bound])) for bound in ("low", "high")}
        kind = Gaussian if "low" in actions else Categorical
        distribution = (MultiCategorical if "sizes" in actions else kind)(**actions)
        fields: dict[str, Any] = stored | {"actions": distribution}
        if "columns" in stored:
            fields["columns"] = Columns(**stored["columns"])
        spaces = Spaces(**fields)
        if not (spaces.features > 0 and spaces.actions.size > 0):
            raise ValueError("its spaces are empty")
        return spaces

    def shapes_by_path(self) -> dict[str, list[int]]:
        """Map paths to shapes. A path is "" for a plain array, and like "/arm/angle" for a part."""
        return dict(zip(self._paths, jax.tree.leaves(self.shapes, _is_shape), strict=True))

    def integer_ranges(self) -> dict[str, list[list[int]]]:
        """Map each one-hot part's path to the [size, start] of its integers."""
        whole = {"": [[self.categories, self.first_category]]} if self.categories else {}
        return whole | self.one_hot

    def parts_by_path(self, observations: Any, name: str) -> dict[str, Any]:
        """Map paths to the arrays in `observations`, which an error calls `name`."""
        if type(observations) is np.ndarray and _is_shape(self.shapes):
            return {"": observations}
        try:
            parts = _by_path(_as_dicts(observations))
        except ValueError:  # A ragged list.
            parts = {}
        if sorted(parts) != sorted(self._paths):
            raise UsageError(
                f"{name} must be laid out as {self.shapes}, with a first axis of environments."
            )
        return parts

    def nest(self, parts: Mapping[str, Any]) -> Any:
        """Invert `parts_by_path`."""
        if _is_shape(self.shapes):
            return parts[""]
        structure = jax.tree.structure(self.shapes, _is_shape)
        return jax.tree.unflatten(structure, [parts[path] for path in self._paths])

    def shaped_like(self, other: "Spaces") -> "Spaces | None":
        """Return a table's spaces in the shapes of an environment's, if they lie within those.

        A table shows neither shapes nor bounds, but only the range of the actions that were taken.
        """
        own, theirs, names = self.actions, other.actions, self.columns
        if names is None or names.labels or any(names.state.values()) or other.integer_ranges():
            return None
        if isinstance(own, Gaussian) and isinstance(theirs, Gaussian) and own.size == theirs.size:
            low, high = theirs.bounds("float32", inward=False)
            fits = bool((low <= np.array(own.low)).all() and (np.array(own.high) <= high).all())
            own = dataclasses.replace(own, shape=theirs.shape)
        elif isinstance(own, Categorical) and isinstance(theirs, Categorical) and not theirs.grid:
            fits = theirs.start <= own.start <= theirs.start + theirs.size - own.size
        else:
            return None
        if not fits or other.masked or self.features != other.features:
            return None
        return dataclasses.replace(other, actions=own, columns=names)

    def differences(self, other: "Spaces") -> str:
        """Describe how these spaces differ from `other`."""
        mine, theirs = self._descriptions(), other._descriptions()
        unlike = [
            f"{name} {mine[name]}, not {theirs[name]}"
            for name in mine
            if mine[name] != theirs[name]
        ]
        return "; ".join(unlike) or "spaces that differ in some of their many entries"

    def _descriptions(self) -> dict[str, str]:
        ranges = self.integer_ranges().items()
        return {
            "observations of shape": shown(self.shapes),
            "discrete observations": "; ".join(
                f"{path} {_spans(*zip(*each, strict=True))}".strip() for path, each in ranges
            )
            or "none",
            "images of bytes": shown(self._paths if self.bytes_kept else self.byte_parts),
            "actions": _describe_actions(self.actions),
            "action masks": "on" if self.masked else "off",
        }

    @functools.cached_property
    def _paths(self) -> list[str]:
        return list(_by_path(self.shapes))

    def encoded_shapes(self) -> list[list[int]]:
        shapes = jax.tree.leaves(self.shapes, _is_shape)
        return [
            [sum(size for size, _ in self.one_hot[path])] if path in self.one_hot else shape
            for path, shape in zip(self._paths, shapes, strict=True)
        ]


def _by_path(parts: Any) -> dict[str, Any]:
    found = jax.tree.leaves_with_path(parts, _is_shape)
    return {"".join(f"/{entry.key}" for entry in path): part for path, part in found}


def _is_image(path: str, part: Any) -> bool:
    is_bytes = getattr(part, "dtype", None) == "u1" and len(part.shape) > 1
    return is_bytes and not f"{path}/".startswith(f"/{MASK}/")


def _spans(sizes: Sequence[int], starts: Sequence[int]) -> str:
    spans = [f"{start} to {start + size - 1}" for size, start in zip(sizes, starts, strict=True)]
    return " × ".join(spans[:8]) + " × ..." * (len(spans) > 8)


def _describe_actions(actions: Distribution) -> str:
    if isinstance(actions, Gaussian):
        low, high = shown(list(actions.low)), shown(list(actions.high))
        return f"of shape {list(actions.shape)} from {low} to {high}"
    if isinstance(actions, MultiCategorical):
        return f"of shape {list(actions.shape)}, {_spans(actions.sizes, actions.starts)}"
    return _spans(actions.grid or [actions.size], [actions.start] * (len(actions.grid) or 1))


def _in_order(parts: Any) -> list[Any]:
    """List the parts of what was a tuple in numeric order, so that "10" follows "9"."""
    if not isinstance(parts, dict):
        return [parts]
    return [parts[name] for name in sorted(parts, key=lambda name: (len(name), name))]


def _is_unit_image(space: Any, shape: Any) -> bool:
    """Say whether a space is a square or a stack of grids, whose declared bounds are 0 and 1."""
    if not (
        _is_shape(shape) and (len(shape) > 2 or (len(shape) == 2 and shape[0] == shape[1] > 7))
    ):
        return False
    return bool(np.all(getattr(space, "low", None) == 0) and np.all(space.high == 1))


def _one_hot(integers: jax.Array, ranges: list[list[int]]) -> jax.Array:
    values = np.concatenate([start + np.arange(size) for size, start in ranges])
    return jnp.repeat(integers, np.array(ranges)[:, 0], axis=-1) == values


def _kind(space: Any) -> str | None:
    names = {kind.__name__ for kind in type(space).__mro__}
    return next(iter(names & {"Discrete", "MultiDiscrete", "MultiBinary"}), None)


def _integers(space: Any) -> list[list[int]]:
    """Return the [size, start] of each integer of a Discrete or MultiDiscrete space."""
    sizes = np.asarray(space.nvec if hasattr(space, "nvec") else space.n)
    starts = np.broadcast_to(getattr(space, "start", 0), sizes.shape)
    return np.stack([sizes.ravel(), starts.ravel()], axis=-1).astype(int).tolist()


def _discrete_parts(space: Any, shapes: Any, path: str) -> dict[str, list[list[int]]]:
    if _is_shape(shapes):
        is_discrete = _kind(space) in ("Discrete", "MultiDiscrete")
        fits = is_discrete and len(_integers(space)) == math.prod(shapes)
        return {path: _integers(space)} if fits else {}
    inner = getattr(space, "spaces", {})
    found: dict[str, list[list[int]]] = {}
    for name, part in inner.items() if isinstance(inner, Mapping) else enumerate(inner):
        if shapes.get(str(name)) is not None:
            found |= _discrete_parts(part, shapes[str(name)], f"{path}/{name}")
    return found


def _actions(space: Any, scaled: bool) -> Distribution:
    if isinstance(space, Distribution):
        return dataclasses.replace(space, scaled=scaled) if isinstance(space, Gaussian) else space
    dtype = np.dtype(getattr(space, "dtype", None) or np.float32)
    integer = "int32" if np.can_cast(np.int32, dtype) or dtype.kind == "f" else dtype.name
    shape = getattr(space, "shape", None)
    shape = () if shape is None else tuple(int(size) for size in np.atleast_1d(shape))
    if _kind(space) == "MultiBinary":
        return MultiCategorical(shape, (2,) * math.prod(shape), (0,) * math.prod(shape), integer)
    if hasattr(space, "nvec"):
        sizes, starts = zip(*_integers(space), strict=True)
        return MultiCategorical(np.shape(space.nvec), sizes, starts, integer)
    if hasattr(space, "n") and not shape:
        ((size, start),) = _integers(space)
        return Categorical(size, start, dtype=integer)
    if hasattr(space, "low") and dtype.kind == "f":
        low, high = (
            tuple(np.broadcast_to(bound, shape).astype(float).ravel().tolist())
            for bound in (space.low, space.high)
        )
        return Gaussian(shape, low, high, scaled, dtype.name)
    if hasattr(space, "low") and dtype.kind in "biu":
        return _integer_actions(space, shape, integer)
    raise UsageError(
        f"the action space {shown(space)} is not supported; use a Discrete, a MultiDiscrete, a "
        "MultiBinary or a Box."
    )


def _integer_actions(space: Any, shape: tuple[int, ...], dtype: str) -> MultiCategorical:
    low, high = (
        np.broadcast_to(end, shape).astype(float).ravel() for end in (space.low, space.high)
    )
    if not (np.sum(high - low + 1) <= MAX_INTEGER_ACTIONS and np.abs([low, high]).max() < 2**31):
        raise UsageError(
            f"the action space {shown(space)} is not supported: each integer is a choice of its "
            f"own, and there can be {MAX_INTEGER_ACTIONS:,} in all, within int32. Narrow it, or "
            "declare a floating-point Box and round in step."
        )
    sizes, starts = (tuple(numbers.astype(int).tolist()) for numbers in (high - low + 1, low))
    return MultiCategorical(shape, sizes, starts, dtype)
