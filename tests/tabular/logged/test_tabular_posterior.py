"""The posterior's parts against closed forms and plain loops, and `fit` against known MDPs."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from ebo_tabular import MixingWarning, Settings, Transitions, fit, read_transitions
from ebo_tabular.logged.posterior import solving
from ebo_tabular.logged.posterior.models import DenseLaws, Models, SparseLaws
from ebo_tabular.logged.posterior.outcomes import CONCENTRATIONS, Dirichlet, OutcomePosterior
from ebo_tabular.logged.posterior.rewards import STRENGTHS, RewardPosterior
from ebo_tabular.logged.posterior.tally import Tally
from ebo_theory import MDP, InputError, gymnasium_mdp, optimal_q

both_models = pytest.mark.parametrize("sampler", ["bounded", "posterior"])
FEW = Settings(samples=500)
# The pair (b, y) is never visited.
ROWS = [("a", "x", 0, "b", 0), ("a", "x", 2, "b", 0), ("a", "y", 1, "", 1), ("b", "x", 3, "", 1)]
ROWS += [("b", "x", 5, "", 1)]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def tally_of(*groups, ended=False):
    """One state, and an action for each group of rewards."""
    tally = Tally(1, len(groups))
    action = np.repeat(range(len(groups)), [len(group) for group in groups])
    tally.add(0 * action, action, np.concatenate(groups), 0 * action - ended)
    return tally


def test_a_tally_built_in_parts_has_the_moments_of_the_whole(rng):
    state, action, after = rng.integers([0, 0, -1], [3, 2, 3], (300, 3)).T
    reward, tally = 1e6 + rng.exponential(size=300), Tally(3, 2)
    for part in np.split(np.arange(300), [1, 40]):
        tally.add(state[part], action[part], reward[part], after[part])
    for ended, a, s in np.ndindex(2, 2, 3):
        own = reward[(state == s) & (action == a) & ((after < 0) == ended)]
        found = [x[ended, 3 * a + s] for x in (tally.rows, tally.mean, tally.squares, tally.cubes)]
        expected = [len(own), own.mean(), *(((own - own.mean()) ** k).sum() for k in (2, 3))]
        assert_allclose(found, expected, rtol=1e-6)
    assert tally.outcomes[3 + 2, -1] == ((state == 2) & (action == 1) & (after < 0)).sum()


@pytest.mark.parametrize(
    ("outcomes", "alpha", "kind"),
    [(4, 0.02, DenseLaws), (4, 7, DenseLaws), (60, 0.02, SparseLaws), (60, 2, SparseLaws)],
)
def test_outcomes_have_the_dirichlet_mean_and_variance(rng, outcomes, alpha, kind, monkeypatch):
    monkeypatch.setattr("ebo_tabular.logged.posterior.outcomes._ALWAYS_DENSE", 0)
    counts, tickets = np.zeros((3, outcomes), int), rng.integers(1, 5, outcomes)
    counts[1, 2], counts[2, :2] = 1, (5, 2)
    values, size = rng.normal(size=outcomes), 40_000
    laws = Dirichlet(counts, tickets).draw(rng, np.full((size, 1), alpha))
    assert isinstance(laws, kind)
    drawn = laws.expect(np.tile(values, (size, 1)))
    for pair in range(3):
        law = stats.dirichlet(alpha * tickets / tickets.sum() + counts[pair])
        variance = values @ law.cov() @ values
        assert abs(drawn[:, pair].mean() - law.mean() @ values) < 4 * np.sqrt(variance / size)
        assert drawn[:, pair].var() == pytest.approx(variance, rel=0.15)


def test_the_concentration_is_weighted_by_its_likelihood():
    counts = np.array([[4, 1, 0, 0], [0, 3, 0, 0], [0, 0, 0, 0]])
    base = np.array([2, 3, 1]) / 6  # and none for an end that was never seen
    weights = [
        np.prod([stats.dirichlet_multinomial.pmf(c, a * base, c.sum()) for c in counts[:2, :3]])
        for a in CONCENTRATIONS
    ]
    means = [(a * base[0] + counts[:, 0]) / (a + counts.sum(axis=1)) for a in CONCENTRATIONS]
    laws = OutcomePosterior(counts).mean()
    assert_allclose(laws.expect(np.eye(4)[:1])[0], np.average(means, axis=0, weights=weights))
    assert not laws.expect(np.eye(4)[3:]).any()


def test_pooled_rewards_have_the_moments_of_their_mixtures(rng):
    groups = [rng.exponential(scale, n) for scale, n in ((1, 6), (3, 2), (2, 15))]
    groups.append(np.empty(0))
    every, n = np.concatenate(groups), np.array([len(group) for group in groups])
    owner = np.repeat(range(4), n)
    y = np.array([group.mean() if len(group) else 0 for group in groups])
    weights, moments = [], []
    for kappa in STRENGTHS:
        lam = kappa / (n + kappa)
        w = n * lam
        pooled, m = (lam / w.sum())[owner], w @ y / w.sum()
        scatter = ((every - y[owner]) ** 2).sum() + w @ (y - m) ** 2
        weights.append(np.sqrt(lam.prod() / kappa / w.sum()) * scatter ** (-(n.sum() - 1) / 2))
        shared = kappa * (pooled @ (every - m) ** 2) / ((kappa + 1) * w.sum())
        moments.append([])
        for i, a in enumerate(n + kappa):
            law = (1 - lam[i]) * (owner == i) / max(n[i], 1) + lam[i] * pooled
            mean = law @ every
            second = law @ (every - mean) ** 2 / (a + 1) + lam[i] ** 2 * shared
            third = 2 * law @ (every - mean) ** 3 / ((a + 1) * (a + 2))
            moments[-1].append([mean, second + mean**2, third + 3 * mean * second + mean**3])
    first, second, third = np.average(moments, axis=0, weights=weights).T

    posterior = RewardPosterior(tally_of(*groups))
    draws = posterior.draw(rng, np.zeros((200_000, 4)))
    assert_allclose(posterior.mean(np.zeros((1, 4)))[0], first)
    assert_allclose(draws.mean(axis=0), first, rtol=0.01)
    assert_allclose(draws.var(axis=0), second - first**2, rtol=0.04)
    central = third - 3 * first * second + 2 * first**3
    assert_allclose(stats.moment(draws, 3), central, rtol=0.15)


@pytest.mark.parametrize(("reward", "scale"), [(0.0, 1), (-6.0, 6)])
def test_identical_rewards_are_still_uncertain(rng, reward, scale):
    draws = RewardPosterior(tally_of([reward] * 2, [])).draw(rng, np.zeros((10_000, 2)))
    assert_allclose(draws.std(axis=0), [scale / 3, scale], rtol=0.03)


def test_a_constant_final_reward_is_kept_and_weighted_by_the_chance_of_ending(rng):
    tally = tally_of([0.0] * 3)
    tally.add(*np.zeros((2, 1), int), np.array([8.0]), np.array([-1]))
    assert RewardPosterior(tally).draw(rng, np.array([[0.25], [1]])).tolist() == [[2], [8]]


# One link a pair reaches the sparse factorisation, and eight the dense one.
@pytest.mark.parametrize(("links", "dense"), [(1, False), (8, False), (8, True)])
def test_batches_are_solved_like_single_mdps(rng, links, dense):
    size, states, actions = 3, 40, 3
    pair = np.repeat(range(states * actions), links)
    outcome = rng.integers(states + 1, size=(size, len(pair)))
    shares = rng.dirichlet(np.ones(links), (size, states * actions)).reshape(size, -1)
    table = np.zeros((size, states * actions, states + 1))
    np.add.at(table, (np.arange(size)[:, None], pair, outcome), shares)
    laws = DenseLaws(table) if dense else SparseLaws(pair, outcome, shares, table.shape[1:])
    rewards = rng.normal(size=(size, actions, states))
    barred = np.zeros((actions, states))
    barred[0, ::2] = -np.inf
    found = Models(laws, rewards, 0.99).optimal_q(np.zeros((size, states)), barred)
    for q, laws, reward in zip(found, table, rewards, strict=True):
        transitions = np.pad(
            laws.reshape(actions, states, -1).swapaxes(0, 1), [(0, 1), (0, 0), (0, 0)]
        )
        transitions[-1, :, -1] = 1
        penalised = np.pad(np.maximum(reward + barred, -1e6).T, [(0, 1), (0, 0)])
        exact = optimal_q(MDP(transitions, penalised, 0.99))[:-1].T
        assert_allclose(q[barred == 0], exact[barred == 0], rtol=1e-9)


def forest_log(rows, rng):
    state, cut = rng.integers([3, 2], size=(rows, 2)).T
    after = np.where(cut | (rng.random(rows) < 0.1), 0, np.minimum(state + 1, 2))
    reward = np.array([[0, 0], [0, 1], [4, 2]])[state, cut]
    return Transitions(("0", "1", "2"), ("wait", "cut"), state, cut, reward, after)


@both_models
def test_intervals_close_on_the_forests_values(rng, sampler):
    widths = []
    for rows in (3_000, 300_000):
        result = fit(forest_log(rows, rng), 0.9, sampler, level=0.99)
        assert (result.lower[:, 0] < [26.244, 29.484, 33.484]).all()
        assert (result.upper[:, 0] > [26.244, 29.484, 33.484]).all()
        widths.append((result.upper - result.lower).max())
    assert widths[1] == pytest.approx(widths[0] / 10, rel=0.2)
    assert result.probability_best.tolist() == [[1, 0]] * 3


@both_models
def test_a_given_prior_is_the_law_of_unvisited_pairs_and_reaches_earlier_states(sampler):
    result = fit(ROWS * 200, 0.5, sampler, prior_mean=100, prior_std=3, level=0.8)
    assert (result.prior_mean, result.prior_std) == (100, 3)
    interval = result.lower[1, 1], result.upper[1, 1]
    assert_allclose(interval, stats.norm.interval(0.8, 100, 3), atol=0.25)
    assert result.mean[0, 0] == pytest.approx(1 + 0.5 * 100, abs=0.2)


@both_models
def test_half_a_prior_is_completed_from_the_rows_targets(sampler):
    # The targets are 2, 4, 1, 3 and 5.
    assert fit(ROWS, 0.5, sampler, prior_std=7).prior_mean == pytest.approx(3)
    result = fit(ROWS, 0.5, sampler, prior_mean=-9)
    assert (result.prior_std, result.std[1, 1]) == pytest.approx([np.sqrt(2)] * 2, rel=0.05)


@pytest.mark.parametrize("scale", [1e-90, 1e90])
@both_models
def test_the_units_of_reward_do_not_matter(scale, sampler):
    scaled = [(s, a, scale * reward, after, done) for s, a, reward, after, done in ROWS]
    plain, found = (fit(rows, 0.5, sampler, FEW) for rows in (ROWS, scaled))
    assert_allclose(found.lower / scale, plain.lower, rtol=1e-4)
    assert_allclose(found.probability_best, plain.probability_best, atol=0.005)


@both_models
def test_the_seed_decides_the_result_and_the_threads_do_not(monkeypatch, sampler):
    monkeypatch.setattr(solving, "_BATCH_ENTRIES", 1000)
    results, done = [], []
    for threads, seed in ((1, 1), (3, 1), (1, 2)):
        monkeypatch.setattr(solving, "_threads", lambda threads=threads: threads)
        results.append(fit(ROWS, 0.5, sampler, FEW, seed=seed, on_progress=done.append).std)
    assert_array_equal(results[0], results[1])
    assert (results[0] != results[2]).all()
    assert sum(done) == 3 * 500


@both_models
def test_too_few_draws_warn_and_too_many_are_refused(sampler):
    with pytest.warns(MixingWarning, match="40 draws are too few"):
        assert not fit(ROWS, 0.5, sampler, Settings(samples=40)).diagnostics.mixed
    wide = read_transitions([(n, 0, 0, n) for n in range(100)])
    with pytest.raises(InputError, match="lower samples to 1,000,000"):
        fit(wide, 0.5, sampler, Settings(samples=10**7))


@pytest.mark.slow
@both_models
def test_a_log_of_taxi_gives_its_values(rng, sampler):
    taxi = gymnasium_mdp("Taxi-v4", 0.99)
    state, action = np.tile(np.indices((500, 6)).reshape(2, -1), 20)
    after = taxi.transitions.argmax(axis=-1)[state, action]
    log = state, action, taxi.rewards[state, action], after, after == 500
    result, truth = fit(log, 0.99, sampler, Settings(samples=100)), optimal_q(taxi)[:500]
    assert np.median(abs(result.mean - truth)) < 0.1
    assert np.mean((result.lower <= truth) & (truth <= result.upper)) > 0.88


@pytest.mark.slow
def test_short_logs_of_close_actions_are_covered(rng):
    """With 300 rows nearly every pair is tried, so the intervals are finite."""
    tool = runpy.run_path(str(Path(__file__).parents[3] / "tools/coverage_tabular.py"))
    logs = [tool["measure"](tool["close_actions"](rng), 300, "bounded", rng) for _ in range(40)]
    assert np.mean([log["covered"] for log in logs]) > 0.88
    assert np.mean([log["policy"] for log in logs]) > 0.78
    assert np.median([log["width"] for log in logs]) < 5.2
