"""The objective's kernel is compared with its definition on its first use on a device."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from ecppo.core.clipping import SigmoidSchedule
from ecppo.kernels.objective_native import native_objective
from ecppo.kernels.objective_reference import reference_objective

# More samples than a block has threads, and no multiple of them.
_SEEDS, _SAMPLES, _HEADS, _DRAWS = 2, 300, 3, 4
_TOLERANCE = 1e-4


def check_objective(device: Any) -> str | None:
    """Compare the registered kernel with plain JAX on `device`, and return what failed, or None."""
    # The caller may be inside jit or vmap, whose state another thread does not share.
    with ThreadPoolExecutor(1) as pool:
        try:
            error = pool.submit(_largest_error, device).result()
        except jax.errors.JaxRuntimeError as failure:
            return f"it cannot run on this {device.device_kind}: {str(failure).splitlines()[0]}"
    if error <= _TOLERANCE:
        return None
    return f"on this {device.device_kind} it differs from plain JAX by {error:.2g}"


def _largest_error(device: Any) -> float:
    random = np.random.default_rng(0)
    shared = random.normal(size=(_SEEDS, 1, _SAMPLES))
    heads, draws = (
        shared + 0.3 * random.normal(size=(_SEEDS, count, _SAMPLES)) for count in (_HEADS, _DRAWS)
    )
    # The gradient jumps at a clip bound, so these ratios are well inside or outside of them all.
    log_probs = np.log(random.choice([0.4, 0.95, 1.05, 1.7], (_SEEDS, _SAMPLES)))
    inputs = log_probs, np.zeros_like(log_probs), heads, draws, np.full(_SEEDS, 0.2)

    def both(*arrays: jax.Array) -> list[Any]:
        results = []
        for objective in (native_objective, reference_objective):
            values, gradient = jax.value_and_grad(objective, has_aux=True)(
                *arrays, SigmoidSchedule()
            )
            results.append((values, gradient * _SAMPLES))
        return results

    on_device = jax.device_put([array.astype(np.float32) for array in inputs], device)
    native, reference = (
        np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(result)])
        for result in jax.jit(jax.vmap(both))(*on_device)
    )
    return float(np.max(np.abs(native - reference) / (1 + np.abs(reference))))
