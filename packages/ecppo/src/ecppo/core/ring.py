"""A ring buffer that is only appended to. The host stores one by segments, wherever it is."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp


class Ring(NamedTuple):
    """Rows are numbered from 0 as they are appended, and row n lies at n % capacity."""

    rows: Any
    """This is a pytree of arrays [capacity, ...]."""
    written: jax.Array

    @staticmethod
    def start(row: Any, capacity: int) -> "Ring":
        """Create an empty ring for rows like this one."""
        rows = jax.tree.map(lambda like: jnp.zeros((capacity, *like.shape), like.dtype), row)
        return Ring(rows, jnp.int32(0))

    @property
    def capacity(self) -> int:
        return len(jax.tree.leaves(self.rows)[0])

    def append(self, rows: Any, kept: jax.Array) -> "Ring":
        """Append those of `rows` that are `kept`, in order."""
        numbers = self.written + jnp.cumsum(kept, dtype=jnp.int32) - 1
        places = jnp.where(kept, numbers % self.capacity, self.capacity)
        stored = jax.tree.map(
            lambda old, new: old.at[places].set(new, mode="drop"), self.rows, rows
        )
        return Ring(stored, numbers[-1] + 1)


def rings_in(tree: Any) -> list[Ring]:
    return list(filter(_is_ring, jax.tree.leaves(tree, is_leaf=_is_ring)))


def without_rows(tree: Any) -> Any:
    """Leave only the count of each of a pytree's rings."""
    return with_rows(tree, [None] * len(rows_in(tree)))


def rows_in(tree: Any) -> list[Any]:
    return [ring.rows for ring in rings_in(tree)]


def with_rows(tree: Any, rows: list[Any]) -> Any:
    """Replace the rows of each of a pytree's rings, in the order of `rows_in`."""
    remaining = iter(rows)
    return jax.tree.map(
        lambda node: node._replace(rows=next(remaining)) if _is_ring(node) else node,
        tree,
        is_leaf=_is_ring,
    )


def _is_ring(node: Any) -> bool:
    return isinstance(node, Ring)


def trimmed(tree: Any) -> Any:
    """Leave out the rows that have never been written."""
    cut = [
        jax.tree.map(lambda x, n=ring.written: x[: int(n)], ring.rows) for ring in rings_in(tree)
    ]
    return with_rows(tree, cut)
