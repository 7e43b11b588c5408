"""Counterexamples to the conjecture that the Double-Q EBO is a contraction."""

import math

import numpy as np

from ebo_theory.bellman import backup
from ebo_theory.checks import Check
from ebo_theory.epistemic import double_q_samples
from ebo_theory.gaussian import GaussianNoise
from ebo_theory.inputs import Array, Seed, as_generator
from ebo_theory.mdp import MDP
from ebo_theory.wasserstein import sample_wasserstein

TRANSITIONS = np.array([[[0.25, 0.75], [1, 0]], [[0.75, 0.25], [0, 1]]])
REWARDS = [[0, 4], [0, 4]]
_SAMPLES, _STEPS, _WATCHED_STEPS = 20_000, 200, 100
# Ten times the largest standard error that a share of independent samples can have.
_SAMPLING_ALLOWANCE = 10 * 0.5 / math.sqrt(_SAMPLES)


def double_q_counterexamples(*, seed: Seed = 0) -> tuple[Check, ...]:
    """Run the counterexamples to the paper's conjecture that the Double-Q EBO contracts.

    Args:
        seed: A whole number, or a NumPy generator, for the simulated examples.

    Returns:
        Five checks: one step that moves two laws apart, and two each for a pair of fixed points
        and for a cycle. A check passes if the misbehaviour that it describes shows.

    Raises:
        InputError: If the seed is invalid.
    """
    rng = as_generator(seed)
    return (_expansion(rng), *_two_fixed_points(rng), *_cycle(rng))


def greedy_shares(mdp: MDP, start_values: list[float], rng: np.random.Generator) -> Array:
    """Iterate from R + γ·T·V; return how often action 1 is greedy in the last steps, [steps, S]."""
    samples = backup(mdp, np.tile(start_values, (_SAMPLES, 1)))
    noise, shares = GaussianNoise(variance=1), []
    for _ in range(_STEPS):
        samples = double_q_samples(mdp, samples, noise, rng=rng)
        shares.append((samples[..., 1] > samples[..., 0]).mean(axis=0))
    return np.array(shares[-_WATCHED_STEPS:])


def _expansion(rng: np.random.Generator) -> Check:
    mdp = MDP([[[1], [1]]], [[0, 0]], gamma=0.9)
    laws = np.array([[[0.01, 0]], [[0, 1]]]), np.array([[[0, 0.01]], [[0, 1]]])
    after = [double_q_samples(mdp, law, None, rng=rng, all_pairs=True) for law in laws]
    return Check(
        "proved/expansion",
        "Proved: one step can move two laws apart",
        sample_wasserstein(*after),
        sample_wasserstein(*laws),
        "exact sup-norm W1 after the step, against W1 before it",
        relation=">",
        witness=laws,
    )


def _two_fixed_points(rng: np.random.Generator) -> tuple[Check, Check]:
    mdp = MDP(TRANSITIONS, REWARDS, gamma=0.9)
    runs = np.array([greedy_shares(mdp, start, rng) for start in ([8.0, 0.0], [0.0, 8.0])])
    first, second = (_shares_text(run.mean(axis=0)) for run in runs)
    settled = Check(
        "observed/settles",
        "Observed: each of two starts settles",
        float(np.ptp(runs, axis=1).max()),
        _SAMPLING_ALLOWANCE,
        f"range of the greedy shares over the last {_WATCHED_STEPS} of {_STEPS} steps",
    )
    apart = Check(
        "observed/two-fixed-points",
        "Observed: they settle at different laws",
        float(np.abs(runs[0] - runs[1]).min()),
        _SAMPLING_ALLOWANCE,
        f"least gap; action 1 is greedy with shares {first} and {second}",
        relation=">",
    )
    return settled, apart


def _cycle(rng: np.random.Generator) -> tuple[Check, Check]:
    shares = greedy_shares(MDP(TRANSITIONS[..., ::-1], REWARDS, gamma=0.9), [8.0, 0.0], rng)
    even, odd = (_shares_text(shares[phase::2].mean(axis=0)) for phase in (0, 1))
    moving = Check(
        "observed/never-settles",
        "Observed: with T reversed, it never settles",
        float(np.abs(np.diff(shares, axis=0)).min()),
        _SAMPLING_ALLOWANCE,
        f"least change in a step; the shares alternate between {even} and {odd}",
        relation=">",
    )
    returning = Check(
        "observed/period-two",
        "Observed: it returns every second step",
        float(np.ptp(shares.reshape(-1, 2, 2), axis=0).max()),
        _SAMPLING_ALLOWANCE,
        "range of the greedy shares over even steps, and over odd steps",
    )
    return moving, returning


def _shares_text(shares: Array) -> str:
    return f"({shares[0]:.3f}, {shares[1]:.3f})"
