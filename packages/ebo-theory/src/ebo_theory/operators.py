"""Maps from Q-tables to Q-tables, each with its contraction rate."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from ebo_theory.inputs import Array, InputError, as_array, as_count, as_number, read_only


class Operator:
    """Any map B on Q-tables. Calling it maps one table [S, A], or samples [N, S, A].

    Args:
        function: Maps one table to one table.
        shape: (S, A).
        rate: The claimed contraction rate in the sup norm. The default claims no particular one.
        name: What checks and errors call it.
        batched: Whether `function` maps all samples [N, S, A] at once, which is faster.

    Raises:
        InputError: If an argument is invalid; on a call, if a shape is wrong or a value not finite.

    Examples:
        >>> Operator(lambda q: 1 + q / 2, (1, 2), rate=0.5)([[0, 4]])
        array([[1., 3.]])
    """

    def __init__(
        self,
        function: Callable[[Array], ArrayLike],
        shape: tuple[int, ...],
        *,
        rate: float = 1.0,
        name: str = "custom operator",
        batched: bool = False,
    ) -> None:
        if not callable(function):
            raise InputError(f"function is a {type(function).__name__}; give a callable")
        if np.shape(shape) != (2,):
            raise InputError(f"shape is {shape!r}; give (number of states, number of actions)")
        self.shape = (as_count("shape[0]", shape[0]), as_count("shape[1]", shape[1]))
        self.rate = as_number("rate", rate, minimum=0)
        self.name = name
        self._function = function
        self._batched = batched

    def __call__(self, q: ArrayLike) -> Array:
        q = as_array("q", q)
        if q.shape[-2:] != self.shape or q.size == 0:
            raise InputError(f"q has shape {q.shape}; {self.name} takes tables of {self.shape}")
        tables = q.reshape(-1, *self.shape)
        if self._batched:
            return self._apply(tables).reshape(q.shape)
        return np.reshape([self._apply(table) for table in tables], q.shape)

    def _apply(self, q: Array) -> Array:
        # Both copies guard against a function that works in place or reuses a buffer.
        result = as_array("B(q)", self._function(q.copy())).copy()
        if result.shape != q.shape:
            raise InputError(
                f"{self.name} returned shape {result.shape}; return its input's shape, {q.shape}"
            )
        return result

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.name}, shape {self.shape}, rate {self.rate:g}>"


class AffineOperator(Operator):
    """B(Q) = offset + left @ right @ Q, the kind of operator that Theorem 2 covers.

    Tables are flattened state by state, so pair (s, a) has index s·A + a.

    Args:
        offset: [S, A].
        left: [SA, rank]; without `right`, the whole matrix [SA, SA].
        right: [rank, SA]. The fixed point needs only a rank × rank Lyapunov equation.
        rate: By default the matrix's sup norm, which is the smallest valid rate.
        name: What checks and errors call it.

    Raises:
        InputError: If the shapes do not fit together, or an entry is not finite.
    """

    def __init__(
        self,
        offset: ArrayLike,
        left: ArrayLike,
        right: ArrayLike | None = None,
        *,
        rate: float | None = None,
        name: str = "affine operator",
    ) -> None:
        self.offset = read_only(as_array("offset", offset).copy())
        self.left = read_only(as_array("left", left).copy())
        if self.offset.ndim != 2 or self.offset.size == 0:
            raise InputError(f"offset has shape {self.offset.shape}; expected [S, A]")
        num_pairs = self.offset.size
        if self.left.ndim != 2 or len(self.left) != num_pairs or self.left.size == 0:
            raise InputError(f"left has shape {self.left.shape}; expected [{num_pairs}, rank]")
        if right is None and self.left.shape[1] != num_pairs:
            raise InputError(f"left has shape {self.left.shape}; make it square, or give right")
        self.right = read_only(
            np.eye(num_pairs) if right is None else as_array("right", right).copy()
        )
        if self.right.shape != self.left.T.shape:
            raise InputError(f"right has shape {self.right.shape}; expected {self.left.T.shape}")
        if rate is None:
            blocks = np.array_split(self.left, math.ceil(num_pairs / 256))
            rate = max(np.abs(block @ self.right).sum(axis=1).max() for block in blocks)
        super().__init__(self._map, self.offset.shape, rate=rate, name=name, batched=True)

    def _map(self, tables: Array) -> Array:
        flat = tables.reshape(len(tables), -1)
        return self.offset + (flat @ self.right.T @ self.left.T).reshape(tables.shape)


def require_affine(operator: object) -> None:
    if not isinstance(operator, AffineOperator):
        raise InputError(
            f"{operator!r} is no AffineOperator, so it has no closed form; use ebo_samples"
        )
