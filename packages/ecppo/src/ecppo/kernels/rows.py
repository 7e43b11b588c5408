"""A batch names rows in a store of flat observations, so shuffling moves no observation."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

_MAX_PACKED_VALUES = 2**30 - 1


class DenseRows(NamedTuple):
    """The reference store is one matrix, in the dtype of the rows that it was created with."""

    matrix: jax.Array

    @staticmethod
    def create(rows: jax.Array, capacity: int) -> "DenseRows":
        """Create a store that starts with `rows`; the others are zero until written."""
        return DenseRows(jnp.pad(rows, ((0, capacity - len(rows)), (0, 0))))

    def write(self, first: ArrayLike, rows: jax.Array, keep: jax.Array) -> "DenseRows":
        """Write `rows` from row `first` on, with zeros where not `keep`. Write a row only once."""
        kept = jnp.where(keep[:, None], rows, 0).astype(self.matrix.dtype)
        return DenseRows(jax.lax.dynamic_update_slice_in_dim(self.matrix, kept, first, axis=0))

    def read(self, rows: jax.Array) -> jax.Array:
        return self.matrix.at[rows].get(mode="promise_in_bounds")

    @property
    def width(self) -> int:
        return self.matrix.shape[1]


class ComputedRows(DenseRows):
    """The kernel reads these features of a torso unpacked, and returns their gradient."""


class PackedRows(NamedTuple):
    """The native store keeps only non-zeros, and equal rows once. See csrc/network/row_store.h."""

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

    def read(self, rows: jax.Array) -> jax.Array:
        matrix = jax.ShapeDtypeStruct((len(rows), self.width), jnp.float32)
        call = jax.ffi.ffi_call("ecppo_rows_read", matrix, vmap_method="sequential")
        return call(*self, rows.astype(jnp.int32))

    @property
    def width(self) -> int:
        return self.entries.size // (2 * (self.table.size // 5))


Rows = DenseRows | PackedRows


def create_store(rows: jax.Array, capacity: int, *, native: bool) -> Rows:
    """Create a store of `capacity` rows that starts with `rows`, packed if `native`."""
    return (PackedRows if native else DenseRows).create(rows, capacity)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Batch:
    """A batch holds observations for a network, and is indexed like an array."""

    store: Rows
    rows: jax.Array

    @staticmethod
    def of(observations: jax.Array, *, native: bool = False) -> "Batch":
        """Wrap an array [..., features], for the network kernel if `native`."""
        *shape, width = observations.shape
        rows = jnp.arange(math.prod(shape), dtype=jnp.int32)
        kind = ComputedRows if native else DenseRows
        return Batch(kind(observations.reshape(len(rows), width)), rows.reshape(shape))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape

    @property
    def width(self) -> int:
        """Return the number of features in one observation."""
        return self.store.width

    @property
    def is_native(self) -> bool:
        return isinstance(self.store, PackedRows | ComputedRows)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> "Batch":
        return Batch(self.store, self.rows[index])

    def __iter__(self) -> Any:  # JAX never raises the IndexError that would end a loop.
        return (Batch(self.store, rows) for rows in self.rows)

    def ravel(self) -> "Batch":
        return Batch(self.store, self.rows.ravel())

    def dense(self) -> jax.Array:
        """Return the observations as float32 [..., features]."""
        return self.as_stored().astype(jnp.float32)

    def as_stored(self) -> jax.Array:
        """Return the observations [..., features] in the store's dtype."""
        return self.store.read(self.rows.ravel()).reshape(*self.shape, self.width)
