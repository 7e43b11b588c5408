"""These functions convert between pytrees and named NumPy arrays.

A name is the path of keys, fields and positions to an array, so renaming a field changes a format.
A node whose stored names differ from its fields gives them in a method `_stored_as() -> dict`.
"""

from typing import Any

import jax
import numpy as np

from ecppo.errors import UsageError

Arrays = dict[str, np.ndarray]


class MismatchError(UsageError):
    """Stored arrays do not fit the pytree that is to hold them."""


def to_arrays(tree: Any) -> Arrays:
    """Copy a pytree's leaves to the host, under their stored names."""
    return {
        name: np.array(jax.random.key_data(leaf) if is_key(leaf) else leaf)
        for name, leaf in zip(leaf_names(tree), jax.tree.leaves(tree), strict=True)
    }


def from_arrays(arrays: Arrays, like: Any) -> Any:
    """Invert `to_arrays`, for a pytree with the structure and shapes of `like`."""
    names, (wanted, structure) = leaf_names(like), jax.tree.flatten(like)
    leaves = [_leaf(name, arrays.get(name), one) for name, one in zip(names, wanted, strict=True)]
    if unused := sorted(arrays.keys() - set(names)):
        raise MismatchError(f"{unused[0]} is stored, but has no place")
    return jax.tree.unflatten(structure, leaves)


def under(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def within(prefix: str, arrays: Arrays, seeds: slice | int | None = None) -> Arrays:
    """Invert `under`. With `seeds`, keep only that part of each array's first axis."""
    return {
        name[len(prefix) + 1 :]: array if seeds is None else array[seeds, ...]
        for name, array in arrays.items()
        if f"{name}/".startswith(f"{prefix}/")
    }


def is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _leaf(name: str, array: Any, wanted: Any) -> Any:
    if array is None:
        raise MismatchError(f"{name} is needed, but is not stored")
    if is_key(wanted):
        array = jax.random.wrap_key_data(array)
    elif array.dtype.kind == "V":  # How NumPy stores bfloat16.
        array = array.view(wanted.dtype)
    if (array.shape, array.dtype) != (wanted.shape, wanted.dtype):
        raise MismatchError(
            f"{name} is stored as {array.dtype}{list(array.shape)}, but "
            f"{wanted.dtype}{list(wanted.shape)} is needed"
        )
    return array


def leaf_names(tree: Any) -> list[str]:
    """Return a path such as `weights/actor/0/bias` for each of `jax.tree.leaves(tree)`."""
    structure: Any = jax.tree.structure(tree)
    numbered = _as_stored(structure.unflatten(range(structure.num_leaves)))
    names = {
        number: jax.tree_util.keystr(path, simple=True, separator="/")
        for path, number in jax.tree.leaves_with_path(numbered)
    }
    assert len(set(names.values())) == structure.num_leaves, "_stored_as must name every field once"
    return [names[number] for number in range(structure.num_leaves)]


def _as_stored(tree: Any) -> Any:
    def has_stored_names(node: Any) -> bool:
        return hasattr(node, "_stored_as")

    return jax.tree.map(
        lambda node: _as_stored(node._stored_as()) if has_stored_names(node) else node,
        tree,
        is_leaf=has_stored_names,
    )
