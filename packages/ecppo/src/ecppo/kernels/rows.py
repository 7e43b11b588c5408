"""Stores of flat observations. A batch names rows of a store, so shuffling moves no observation."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

_MAX_PACKED_VALUES = 2**30 - 1


class DenseRows(NamedTuple):
    """The reference store: one matrix, in the dtype of the rows that it was created with."""

    matrix: jax.Array

    @staticmethod
    def create(rows: jax.Array, capacity: int) -> "DenseRows":
        """A store that starts with `rows`; the others are zero until written."""
        return DenseRows(jnp.pad(rows, ((0, capacity - len(rows)), (0, 0))))

    def write(self, first: ArrayLike, rows: jax.Array, keep: jax.Array) -> "DenseRows":
        """Write `rows` from row `first` on, with zeros where not `keep`. Write a row only once."""
        kept = jnp.where(keep[:, None], rows, 0).astype(self.matrix.dtype)
        return DenseRows(jax.lax.dynamic_update_slice_in_dim(self.matrix, kept, first, axis=0))


class PackedRows(NamedTuple):
    """The native store: only non-zeros, and equal rows once. See csrc/network/row_store.h."""

    table: jax.Array
    entries: jax.Array

    @staticmethod
    def can_hold(capacity: int, features: int) -> bool:
        return capacity * features <= _MAX_PACKED_VALUES

    @staticmethod
    def create(rows: jax.Array, capacity: int) -> "PackedRows":
        sizes = (5 * capacity + 3, 2 * capacity * rows.shape[1])
        buffers = [jax.ShapeDtypeStruct((size,), jnp.int32) for size in sizes]
        call = jax.ffi.ffi_call("ecppo_rows_create", buffers, vmap_method="sequential")
        return PackedRows(*call(rows.astype(jnp.float32)))

    def write(self, first: ArrayLike, rows: jax.Array, keep: jax.Array) -> "PackedRows":
        call = jax.ffi.ffi_call(
            "ecppo_rows_write",
            [jax.ShapeDtypeStruct(buffer.shape, buffer.dtype) for buffer in self],
            input_output_aliases={0: 0, 1: 1},
            vmap_method="sequential",
        )
        return PackedRows(*call(*self, jnp.int32(first), rows.astype(jnp.float32), keep))


Rows = DenseRows | PackedRows


def create_store(rows: jax.Array, capacity: int, *, native: bool) -> Rows:
    """Start a store of observations.

    Args:
        rows: the first rows, [count, features]. The others are zero until written.
        capacity: the number of rows in the store.
        native: whether the network kernel will read it, as `choose_network` decides.

    Returns:
        The store, to be filled with its `write` and read through a `Batch`.
    """
    return (PackedRows if native else DenseRows).create(rows, capacity)


class Batch(NamedTuple):
    """Some observations, as a network takes them."""

    store: Rows
    rows: jax.Array

    @staticmethod
    def of(observations: jax.Array) -> "Batch":
        """Every row of a [count, features] matrix."""
        return Batch(DenseRows(observations), jnp.arange(len(observations), dtype=jnp.int32))

    def dense(self) -> jax.Array:
        """The observations as a float32 matrix, [count, features]."""
        assert isinstance(self.store, DenseRows), "only the native kernel reads packed rows"
        return self.store.matrix.at[self.rows].get(mode="promise_in_bounds").astype(jnp.float32)
