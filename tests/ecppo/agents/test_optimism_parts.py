"""The bonus, the visit counts and the gate, each on made-up rollouts."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import trajectory_of

from ecppo.agents.optimism.bonus import bonus_advantages, mean_spread, mixed_advantages
from ecppo.agents.optimism.gate import Gate
from ecppo.agents.optimism.visits import cells_of, has_frontier, no_visits, visit
from ecppo.config.reading import make_config
from ecppo.kernels.rows import DenseRows
from ecppo.learning.episodes import Outcome
from ecppo.learning.trajectory import Features

T, N = 6, 4


def made_up_steps(rng, time_limits, with_idle):
    settings = {"env": "Catch-bsuite", "num_envs": N, "rollout_steps": T, "gamma": 0.9}
    config = make_config(settings | {"gae_lambda": 0.5, "time_limits": time_limits}, stored=True)
    terminated, truncated = rng.random((2, T, N)) < 0.25
    idle = np.zeros((T, N), bool)
    for t in range(1, T if with_idle else 0):
        idle[t] = terminated[t - 1] | truncated[t - 1]
        terminated[t, idle[t]] = truncated[t, idle[t]] = False
    features = Features(DenseRows(jnp.zeros((1, 1))), T, N, time_limits == "bootstrap")
    flags = {"terminated": terminated, "truncated": truncated, "idle": idle if with_idle else None}
    return config, trajectory_of(features=features, **flags), idle


@pytest.mark.parametrize(("time_limits", "with_idle"), [("bootstrap", False), ("terminal", True)])
def test_the_bonus_and_its_advantage_are_those_of_a_float64_loop(time_limits, with_idle):
    rng = np.random.default_rng(0)
    config, steps, idle = made_up_steps(rng, time_limits, with_idle)
    spread, value = rng.exponential(size=(2, Features.capacity(config)))
    done = steps.terminated | steps.truncated
    starts = [(t + 1) * N + n for t, n in np.argwhere(idle if with_idle else done)]

    def rows_reached(t, n):
        if steps.terminated[t, n] or (done[t, n] and time_limits == "terminal"):
            return starts
        return [(T + 1 + t if done[t, n] else t + 1) * N + n]

    mean = np.mean([spread[rows_reached(t, n)].mean() for t, n in np.argwhere(~idle)])
    expected = np.zeros((T + 1, N))
    for t, n in np.argwhere(~idle)[::-1]:
        rows = rows_reached(t, n)
        bonus = 0.1 * (spread[rows].mean() - mean) / mean
        error = bonus + 0.9 * value[rows].mean() - value[t * N + n]
        expected[t, n] = error + (0 if done[t, n] else 0.45 * expected[t + 1, n])

    @jax.jit
    def compute(spread, value):
        spread, value = (steps.along(lambda batch, x=x: x[batch.rows]) for x in (spread, value))
        return bonus_advantages(config, steps, spread, value), mean_spread(steps, spread)

    advantages, logged = compute(spread, value)
    np.testing.assert_allclose(advantages[~idle], expected[:T][~idle], atol=1e-5)
    assert logged == pytest.approx(mean)
    assert not compute(0 * spread, 0 * value)[0].any()  # Draws that agree give 0, not NaN.


def test_the_mix_weighs_each_stream_by_its_own_deviation():
    rng = np.random.default_rng(1)
    rewards, bonus = 1e-4 * rng.normal(size=(50, 3)), 1e3 * rng.normal(size=50)
    real = np.arange(50) > 4
    bonus[~real] = 1e6
    mix = jax.jit(mixed_advantages)
    of_bonus = 7 * bonus[:, None] / bonus[real].std()
    expected = rewards / rewards[real].mean(axis=1).std() + of_bonus
    np.testing.assert_allclose(mix(rewards, bonus, 7, real), expected, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(mix(0 * rewards, bonus, 7, real)[:, :1], of_bonus, rtol=1e-4)


def test_cells_tell_one_hot_observations_apart_and_keep_equal_ones_together():
    shown = np.random.default_rng(2).integers(0, 400, 2048)
    cells = np.asarray(jax.jit(cells_of)(np.eye(400, dtype=np.float32)[shown]))
    assert len(set(zip(shown, cells, strict=True))) == len(set(shown))
    assert len(set(cells)) > 0.98 * len(set(shown))
    counts = np.asarray(jax.jit(visit)(no_visits(), cells))
    assert {cell: counts[cell] for cell in np.flatnonzero(counts)} == collections.Counter(cells)


def test_a_frontier_lasts_until_every_observation_seen_is_common():
    def frontier(cells):
        return has_frontier(visit(no_visits(), np.array(cells)))

    assert frontier([3] * 900 + [5] * 31)
    assert not frontier([3] * 900 + [5] * 32)
    assert has_frontier(no_visits() + 32)  # A full sketch cannot rule one out.


@jax.jit
def watch(gate, returns, done, frontier):
    """A rollout in which each copy shows `returns` as its latest, and those `done` finish."""
    running = jnp.where(done, returns, 0.0)
    gate = gate.after(Outcome(done[None], returns[None], {}), running, patience=3)
    return gate, gate.is_open(running, frontier)


def decisions(history, scale, frontier=True):
    gate, opened = Gate.start(N), ""
    for returns in history:
        returns = scale * np.float32(np.broadcast_to(returns, N))
        gate, is_open = watch(gate, np.nan_to_num(returns), np.isfinite(returns), frontier)
        opened += "o" if is_open else "-"
    return opened


COSTS, DECOY, NAN = [-3, -4, -5, -6], [0, 0, 0, 1], np.nan
STORIES = {
    "no episode has ended, and all is alike": ([NAN, NAN], "oo"),
    "constant returns, until one is better": ([-200, -200, [-200, -200, -200, -150]], "oo-"),
    "costs are dodged, then paid to search": ([COSTS, [0, 0, 0, -1], 0, COSTS, COSTS], "--ooo"),
    "a treasure is found and kept": ([COSTS, 0, [-5, -5, -5, 900], 900, 900], "-o---"),
    "a treasure is found and lost": ([0, 0, [-8, 0, 0, 9], 0, 0, 0], "oo---o"),
    "and only costs are shaved": ([-3, -3, [-9e3, -3, -3, 9e3], -3, -2, -1], "oo---o"),
    "and is found again": ([0, 0, [-8, 0, 0, 9], 0, 0, 0, [0, 0, 0, 9], 0], "oo---o--"),
    "a mastered task is forgotten": ([0, 0, *[9] * 5, 0, [0, 0, 0, 9]], "oo-----o-"),
    "a decoy that chance finds": ([DECOY, [0, 1, 1, 1], 1, DECOY], "--oo"),
    "a task is mastered": ([[10, 20, 30, 60], [90, 200, 300, 500], *[500] * 5], "-------"),
    "noisy returns level off": ([*[[0, 2, 4, 6]] * 2, *[[4, 6, 8, 10]] * 6], "--------"),
    "noisy returns never rise": ([[0, 2, 4, 6]] * 6, "----oo"),
}


@pytest.mark.parametrize("scale", [1, 1e-25, 1e25])
@pytest.mark.parametrize("story", STORIES)
def test_the_gate_opens_while_returns_are_stuck(story, scale):
    history, expected = STORIES[story]
    assert decisions(history, scale) == expected


def test_only_a_prize_is_kept_for_want_of_a_frontier():
    assert decisions([DECOY, 1, 1], 1, frontier=False) == "---"
    assert decisions([COSTS, 0, 0], 1, frontier=False) == "-oo"


def test_the_first_episodes_to_end_do_not_speak_for_the_rest():
    gate = Gate.start(N)
    for _ in range(3):  # One copy keeps reaching the goal, and the others have found nothing yet.
        gate, is_open = watch(gate, np.float32([1, 0, 0, 0]), np.arange(N) == 0, True)
        assert not is_open
