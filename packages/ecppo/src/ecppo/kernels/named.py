"""Some handlers read their buffers by name, and refuse a name that is missing or unused."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

Named = dict[str, Any]


def call_by_name(
    target: str,
    inputs: Named,
    in_place: Named | None = None,
    outputs: Mapping[str, tuple[int, ...]] | None = None,
) -> Named:
    """Call a handler, and return the updated `in_place` arrays and its float32 `outputs`."""
    in_place = in_place or {}
    shapes = {name: jax.ShapeDtypeStruct(a.shape, a.dtype) for name, a in in_place.items()}
    shapes |= {name: jax.ShapeDtypeStruct(s, jnp.float32) for name, s in (outputs or {}).items()}
    call = jax.ffi.ffi_call(
        target,
        list(shapes.values()),
        input_output_aliases={len(inputs) + n: n for n in range(len(in_place))},
        vmap_method="sequential",
    )
    arrays = call(
        *inputs.values(),
        *in_place.values(),
        inputs=_joined_names(inputs),
        results=_joined_names(shapes),
    )
    return dict(zip(shapes, arrays, strict=True))


def float_scalars(**scalars: Any) -> Named:
    return {name: jnp.float32(value) for name, value in scalars.items()}


def _joined_names(named: Named) -> str:
    return "".join(f"{name} " for name in named)
