"""Calls Python from inside a compiled program."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import io_callback
from jax.experimental.buffer_callback import buffer_callback

from ecppo.kernels.backend import default_platform
from ecppo.runtime import require_cpu_backend


def call_host(function: Callable[..., Any], example: Any, *arguments: jax.Array) -> Any:
    """Trace a call of `function` on NumPy copies of `arguments`. It returns arrays like `example`.

    On a CPU the call works on XLA's own buffers, which takes microseconds. `io_callback` moves
    each array to a device and back, and takes as long as several steps of a fast environment.
    """
    shapes = jax.tree.map(lambda part: jax.ShapeDtypeStruct(part.shape, part.dtype), example)
    if default_platform() != "cpu":
        require_cpu_backend()
        return io_callback(lambda *values: function(*map(np.array, values)), shapes, *arguments)
    leaves, structure = jax.tree.flatten(shapes)

    def fill(context: Any, outputs: Any, *values: Any) -> None:
        results = jax.tree.leaves(function(*(np.asarray(value).copy() for value in values)))
        for output, result in zip(outputs, results, strict=True):
            if result.size:
                np.asarray(output)[...] = result

    return jax.tree.unflatten(
        structure, buffer_callback(fill, leaves, has_side_effect=True)(*arguments)
    )
