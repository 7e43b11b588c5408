"""Calls a handler that reads its buffers by name, and refuses a name that it misses or ignores."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

Named = dict[str, Any]


def call_by_name(
    target: str,
    inputs: Named,
    changing: Named | None = None,
    made: Mapping[str, tuple[int, ...]] | None = None,
) -> Named:
    """The arrays `changing`, as the handler changed them, and float32 ones of the shapes `made`."""
    changing = changing or {}
    shapes = {name: jax.ShapeDtypeStruct(a.shape, a.dtype) for name, a in changing.items()}
    shapes |= {name: jax.ShapeDtypeStruct(s, jnp.float32) for name, s in (made or {}).items()}
    call = jax.ffi.ffi_call(
        target,
        list(shapes.values()),
        input_output_aliases={len(inputs) + n: n for n in range(len(changing))},
        vmap_method="sequential",
    )
    arrays = call(
        *inputs.values(), *changing.values(), inputs=_words(inputs), results=_words(shapes)
    )
    return dict(zip(shapes, arrays, strict=True))


def float_scalars(**rates: Any) -> Named:
    return {name: jnp.float32(rate) for name, rate in rates.items()}


def _words(named: Named) -> str:
    return "".join(f"{name} " for name in named)
