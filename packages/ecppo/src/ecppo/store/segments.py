"""A run's ring buffers on disk. Each full segment of rows is written once, as a file of its own.

A checkpoint holds the rows since the last full segment, and the checksums that name the others. So
its cost does not grow with the buffer.
"""

import zlib
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.core.arrays import Arrays, leaf_names, to_arrays, under, within
from ecppo.core.ring import Ring
from ecppo.errors import UsageError
from ecppo.files import write_atomically
from ecppo.migrations.files import RUN_FORMAT
from ecppo.store.archives import read_archive, write_archive

_FOLDER = "replay"
_SEGMENT_BYTES, _LONGEST_SEGMENT = 2**22, 2**14


class Segments:
    """A ring's arrays have a leading axis of seeds here. A `label` names one seed's ring."""

    def __init__(self, run: Path) -> None:
        self._folder = run / _FOLDER
        self._checksums: dict[str, dict[int, int]] = {}
        self._named_before: set[Path] = set()

    def save(self, label: str, ring: Ring, seed: int) -> Arrays:
        """Write the segments that have filled since the last call. Return a checkpoint's part."""
        written, known = int(np.asarray(ring.written)[seed]), self._checksums.get(label, {})
        length, live = _layout(ring.rows, written)

        def segment(number: int) -> Arrays:
            return to_arrays(_take(ring.rows, seed, number * length + np.arange(length)))

        checksums = {n: known[n] if n in known else self._write(label, n, segment(n)) for n in live}
        self._checksums[label] = checksums
        tail = {name: rows[: written % length] for name, rows in segment(live.stop).items()}
        arrays = under("tail", tail) | {"checksums": np.array([*checksums.values()], np.uint32)}
        return under(f"rings/{label}", arrays)

    def load(self, label: str, checkpoint: Arrays, like: Any, written: int) -> Any:
        """Return one seed's rows, for a ring whose rows have the shapes of `like`."""
        stored, (length, live) = within(f"rings/{label}", checkpoint), _layout(like, written)
        self._checksums[label] = dict(zip(live, stored["checksums"].tolist(), strict=True))
        self._named_before |= self._named()
        rows = jax.tree.map(lambda leaf: np.zeros(leaf.shape[1:], leaf.dtype), like)
        for number in (*live, live.stop):
            arrays = self._read(label, number) if number in live else within("tail", stored)
            for name, leaf in zip(leaf_names(rows), jax.tree.leaves(rows), strict=True):
                leaf[(number * length + np.arange(len(arrays[name]))) % len(leaf)] = arrays[name]
        return rows

    def prune(self) -> None:
        """After a checkpoint, delete the segments that neither it nor the one before names."""
        named = self._named()
        for path in set(self._folder.glob("*")) - named - self._named_before:
            path.unlink()
        self._named_before = named

    def _named(self) -> set[Path]:
        return {
            self._path(label, number, checksum)
            for label, checksums in self._checksums.items()
            for number, checksum in checksums.items()
        }

    def _path(self, label: str, number: int, checksum: int) -> Path:
        return self._folder / f"{label}-{number}-{checksum:08x}.npz"

    def _write(self, label: str, number: int, arrays: Arrays) -> int:
        checksum = 0
        for array in arrays.values():
            checksum = zlib.crc32(array.tobytes(), checksum)
        self._folder.mkdir(exist_ok=True)
        with write_atomically(self._path(label, number, checksum)) as file:
            write_archive(file, RUN_FORMAT, arrays)
        return checksum

    def _read(self, label: str, number: int) -> Arrays:
        path = self._path(label, number, self._checksums[label][number])
        if not path.is_file() or (arrays := read_archive(path)) is None:
            raise UsageError(
                f"{path} is missing or damaged, and holds a part of the replay buffer. Restore it "
                "from a copy, or start a new run from this one's weights with `ecppo train --init`."
            )
        return arrays


def _layout(rows: Any, written: int) -> tuple[int, range]:
    """Return a segment's length, and the numbers of the full segments that the ring still holds."""
    leaves = jax.tree.leaves(rows)
    seeds, capacity = leaves[0].shape[:2]
    row_bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in leaves) // (seeds * capacity)
    length = min(max(_SEGMENT_BYTES // row_bytes, 1), _LONGEST_SEGMENT, capacity)
    return length, range(max(written - capacity, 0) // length, written // length)


@jax.jit
def _take(rows: Any, seed: int, numbers: jax.Array) -> Any:
    return jax.tree.map(lambda leaf: leaf[seed, jnp.int32(numbers) % leaf.shape[1]], rows)
