"""Whether chains have mixed: split R-hat and the effective sample size."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

MAX_R_HAT = 1.05
MIN_ESS = 100


class MixingWarning(UserWarning):
    """The chains disagree or are too short, so summaries of their draws may be wrong."""


@dataclass(frozen=True)
class Diagnostics:
    """How a run went. Fields that do not apply to it are None.

    Attributes:
        acceptance: Mean acceptance probability after warm-up.
        r_hat: The largest split R-hat over Q-values, of the draws or their absolute deviations.
        ess: The smallest effective sample size over Q-values.
        warmup: Steps that each chain took before it kept any draw.
    """

    acceptance: float | None
    r_hat: float | None
    ess: float | None
    warmup: int

    @property
    def mixed(self) -> bool:
        if self.r_hat is None or self.ess is None:
            return True
        return self.r_hat < MAX_R_HAT and self.ess >= MIN_ESS

    def describe(self) -> str:
        if self.r_hat is None:
            return "no noise, so every draw is Q*"
        effort = (
            f"{self.warmup:,} iterations"
            if self.acceptance is None
            else f"acceptance {self.acceptance:.2f}"
        )
        return f"{effort}, R-hat {self.r_hat:.3f}, ESS {self.ess:,.0f}"


@jax.jit
def worst_r_hat_and_ess(tables: Array, noisy: Array) -> tuple[Array, Array]:
    """Over draws [chain, draw, A, S]. Entries that are not `noisy` may rightly stay constant."""
    # Importing BlackJAX starts a JAX backend.
    from blackjax.diagnostics import effective_sample_size, potential_scale_reduction

    half = tables.shape[1] // 2
    halves = jnp.concatenate([tables[:, :half], tables[:, half : 2 * half]])
    halves = halves.reshape(*halves.shape[:2], -1)
    exempt = ~noisy.ravel() & (halves == halves[0, 0]).all(axis=(0, 1))
    halves = halves - halves.mean(axis=(0, 1))
    r_hat = jnp.maximum(potential_scale_reduction(halves), potential_scale_reduction(abs(halves)))
    r_hat = jnp.where(jnp.isnan(r_hat), jnp.inf, r_hat)
    ess = jnp.nan_to_num(effective_sample_size(halves))
    return jnp.where(exempt, 0, r_hat).max(), jnp.where(exempt, jnp.inf, ess).min()
