"""Split R-hat and the effective sample size of the worst Q-value, by BlackJAX's estimators."""

import jax
import jax.numpy as jnp
import numpy as np
from blackjax.diagnostics import effective_sample_size, potential_scale_reduction
from jax import Array
from numpy.typing import NDArray


def worst_r_hat_and_ess(tables: NDArray, noisy: NDArray) -> tuple[float, float]:
    """Diagnose draws [chain, draw, A, S]. Entries that are not `noisy` may stay constant."""
    num_chains, half = len(tables), tables.shape[1] // 2
    halves = tables[:, : 2 * half].reshape(2 * num_chains, half, -1)
    r_hat, ess = np.array(jax.device_get(_by_entry(halves)))
    stuck = (halves == halves[:, :1]).all(axis=(0, 1))
    undefined = stuck | ~np.isfinite(r_hat)
    r_hat[undefined], ess[undefined] = np.inf, 0
    judged = noisy.ravel() | ~(halves == halves[0, 0]).all(axis=(0, 1))
    return float(r_hat.max(where=judged, initial=0)), float(ess.min(where=judged, initial=np.inf))


@jax.jit
def _by_entry(halves: Array) -> tuple[Array, Array]:
    def diagnose(draws: Array) -> tuple[Array, Array]:
        draws = draws - draws.mean()
        # Absolute deviations show chains that share their centre but not their spread.
        r_hat = jnp.maximum(potential_scale_reduction(draws), potential_scale_reduction(abs(draws)))
        return r_hat, effective_sample_size(draws)

    # One entry at a time keeps the Fourier transforms in the cache.
    return jax.lax.map(diagnose, jnp.moveaxis(halves, -1, 0))
