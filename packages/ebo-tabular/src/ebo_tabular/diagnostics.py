"""Whether chains have mixed: split R-hat and the effective sample size."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import fft

MAX_R_HAT = 1.05
MIN_ESS = 100
# Working on this many draws at a time keeps them in the cache.
_CHUNK_VALUES = 2**17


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


def worst_r_hat_and_ess(tables: NDArray, noisy: NDArray) -> tuple[float, float]:
    """Over draws [chain, draw, A, S]. Entries that are not `noisy` may rightly stay constant.

    These are BlackJAX's estimators, in NumPy because there they need no compiling.
    """
    num_chains, half = len(tables), tables.shape[1] // 2
    entries = np.moveaxis(tables[:, : 2 * half].reshape(num_chains, 2 * half, -1), -1, 0)
    r_hat, ess = np.empty((2, len(entries)))
    exempt = ~noisy.ravel()
    width = max(1, _CHUNK_VALUES // entries[0].size)
    with np.errstate(all="ignore"):  # a constant entry divides by zero
        for first in range(0, len(entries), width):
            chunk = slice(first, first + width)
            halves = entries[chunk].copy().reshape(-1, 2 * num_chains, half)
            exempt[chunk] &= (halves == halves[:, :1, :1]).all(axis=(1, 2))
            halves -= halves.mean(axis=(1, 2), keepdims=True)
            r_hat[chunk] = np.maximum(_r_hat(halves), _r_hat(abs(halves)))
            ess[chunk] = _effective_size(halves)
    r_hat[np.isnan(r_hat)] = np.inf
    return float(r_hat.max(where=~exempt, initial=0)), float(ess.min(where=~exempt, initial=np.inf))


def _r_hat(draws: NDArray) -> NDArray:
    """Gelman and Rubin's statistic for each entry of draws [entry, chain, draw]."""
    length = draws.shape[-1]
    means = draws.mean(axis=-1)
    centred = draws - means[..., None]
    within = np.vecdot(centred, centred).mean(axis=-1) / (length - 1)
    return np.sqrt(means.var(axis=-1, ddof=1) / within + (length - 1) / length)


def _effective_size(draws: NDArray) -> NDArray:
    """By Geyer's initial monotone sequence; 0 for an entry that is stuck or not finite."""
    _, num_chains, length = draws.shape
    means = draws.mean(axis=-1)
    padded = fft.next_fast_len(2 * length, real=True)
    spectra = fft.rfft(draws - means[..., None], padded)
    # Averaging the power over chains first leaves one inverse transform per entry.
    parts = spectra.view(draws.dtype)
    squares = np.einsum("ecf,ecf->ef", parts, parts)
    power = (squares[:, 0::2] + squares[:, 1::2]) / num_chains
    covariance = fft.irfft(power, padded)[:, : length - length % 2] / length
    within = covariance[:, :1] * length / (length - 1)
    pooled = covariance[:, :1] + means.var(axis=-1, ddof=1, keepdims=True)
    correlation = 1 - (within - covariance) / pooled
    correlation[:, 0] = 1

    # Sum pairs of lags while they are positive, and then one more even lag if that is.
    even, odd = correlation[:, 0::2], correlation[:, 1::2]
    kept = np.logical_and.accumulate(even + odd > 0, axis=1)
    end = kept.sum(axis=1, keepdims=True).clip(1, kept.shape[1] - 1)
    even, odd, kept = (lags[:, : end.max() + 1] for lags in (even, odd, kept))
    extra = np.arange(kept.shape[1]) == end
    pairs = np.where(kept, even + odd, extra * even.clip(0))
    falling = np.minimum.accumulate(pairs, axis=1)
    last = np.where(pairs > falling, falling / 2, np.where(kept, even, pairs))[extra]
    total = num_chains * length
    time = np.maximum(2 * falling.sum(axis=1) - 1 - last, 1 / np.log10(total))
    moving = (draws != draws[..., :1]).any(axis=(1, 2))
    return np.where(moving & (within[:, 0] > 0), total / time, 0)
