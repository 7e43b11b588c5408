"""The posterior over where each pair leads: Dirichlet(α·b + counts), with α learned too.

The base measure b favours outcomes that many pairs were seen to reach. A small α says that pairs
have few successors, as in a deterministic task, so that one visit tells much.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln, softmax

from ebo_tabular.logged.posterior.models import DenseLaws, SparseLaws

CONCENTRATIONS = np.geomspace(0.02, 500, 24)
# Stick-breaking stops where this share of the prior's mass is expected to remain, and gives that
# to one outcome. Means stay exact, and variances err by about its square.
_REMAINDER = 0.01
# Smaller probabilities change no result, and solves are faster without them.
_NEGLIGIBLE = 1e-13
# Up to this many probabilities, building sparse matrices costs more than it saves.
_ALWAYS_DENSE = 50_000


def possible(counts: NDArray) -> NDArray[np.intp]:
    """1 for each state, and for the end of an episode only if one was seen."""
    return np.append(np.ones(counts.shape[1] - 1, np.intp), counts[:, -1].any())


class OutcomePosterior:
    def __init__(self, counts: NDArray) -> None:
        """From counts [pairs, outcomes]."""
        self._counts, self._visits = counts, counts.sum(axis=1)
        self._dirichlet = Dirichlet(counts, possible(counts) + np.count_nonzero(counts, axis=0))
        pair, outcome = np.nonzero(counts)
        alpha = CONCENTRATIONS[:, None]
        prior = alpha * self._dirichlet.base[outcome]
        self._weights = softmax(
            (gammaln(alpha) - gammaln(alpha + self._visits)).sum(axis=1)
            + (gammaln(prior + counts[pair, outcome]) - gammaln(prior)).sum(axis=1)
        )

    def mean(self) -> DenseLaws:
        alpha = CONCENTRATIONS[:, None]
        on_prior = self._weights @ (alpha / (alpha + self._visits))
        observed = self._counts / np.maximum(self._visits, 1)[:, None]
        return DenseLaws((observed + on_prior[:, None] * (self._dirichlet.base - observed))[None])

    def draw(self, rng: np.random.Generator, size: int) -> DenseLaws | SparseLaws:
        return self._dirichlet.draw(rng, rng.choice(CONCENTRATIONS, (size, 1), p=self._weights))


class Dirichlet:
    """Dirichlet(α·b + counts) for each pair, with b in proportion to whole numbers of tickets."""

    def __init__(self, counts: NDArray, tickets: NDArray) -> None:
        self._counts = counts
        self._pair, self._outcome = np.divmod(np.flatnonzero(counts), counts.shape[1])
        self._seen = counts[self._pair, self._outcome].astype(np.float64)
        self._urn = np.repeat(np.arange(len(tickets)), tickets)
        self.base = tickets / len(self._urn)

    def draw(self, rng: np.random.Generator, alpha: NDArray) -> DenseLaws | SparseLaws:
        """One draw for each α, [batch, 1]."""
        sticks = 1 + math.ceil(math.log(_REMAINDER) / -math.log1p(1 / alpha.max()))
        entries = len(self._seen) + sticks * len(self._counts)
        if self._counts.size > max(3 * entries, _ALWAYS_DENSE):
            return self._draw_sparse(rng, alpha, sticks)
        return self._draw_dense(rng, alpha)

    def _draw_dense(self, rng: np.random.Generator, alpha: NDArray) -> DenseLaws:
        mass = rng.standard_gamma((alpha * self.base)[:, None] + self._counts)
        # With a tiny α all of a row can underflow. In that limit one outcome has all the mass.
        empty = np.nonzero(mass.sum(axis=-1) < 1e-290)
        mass[(*empty, rng.choice(self._urn, len(empty[0])))] = 1
        mass /= mass.sum(axis=-1, keepdims=True)
        mass[mass < _NEGLIGIBLE] = 0
        return DenseLaws(mass)

    def _draw_sparse(self, rng: np.random.Generator, alpha: NDArray, sticks: int) -> SparseLaws:
        """The seen outcomes, plus a Gamma(α) mass that stick-breaking spreads over a few others."""
        size, num_pairs = len(alpha), len(self._counts)
        left = np.zeros((size, sticks + 1, num_pairs))
        left[:, 0] = np.maximum(rng.standard_gamma(alpha, (size, num_pairs)), 1e-200)
        breaks = rng.standard_exponential((size, sticks - 1, num_pairs)).cumsum(axis=1)
        left[:, 1:-1] = left[:, :1] * np.exp(-breaks / alpha[..., None])
        seen = rng.standard_gamma(self._seen, (size, len(self._seen)))
        mass = np.hstack([seen, (left[:, :-1] - left[:, 1:]).reshape(size, -1)])
        unseen = rng.choice(self._urn, (size, sticks * num_pairs))
        outcome = np.hstack([np.broadcast_to(self._outcome, seen.shape), unseen])

        pair = np.append(self._pair, np.tile(np.arange(num_pairs), sticks))
        order = np.argsort(pair, kind="stable")
        pair, mass = pair[order], mass.take(order, axis=1)
        firsts = np.searchsorted(pair, np.arange(num_pairs))
        mass /= np.add.reduceat(mass, firsts, axis=1).take(pair, axis=1)
        mass[mass < _NEGLIGIBLE] = 0
        return SparseLaws(pair, outcome.take(order, axis=1), mass, self._counts.shape)
