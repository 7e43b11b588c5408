"""The default model against closed forms and plain loops, and what it says when it cannot tell."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from ebo_tabular import Transitions, fit
from ebo_tabular.cli import main
from ebo_tabular.logged.bounded.advantages import Advantages
from ebo_tabular.logged.bounded.pairs import LoggedPairs
from ebo_tabular.logged.bounded.planning import Backups, Planner
from ebo_theory import MDP, InputError, evaluate_policy, optimal_q

MARGIN = 1.08


def random_log(rng, states, actions, rows, ending=0.0):
    state, action, after = rng.integers([states, actions, states], size=(rows, 3)).T
    reward = rng.normal(size=(states, actions))[state, action] + rng.normal(size=rows)
    labels = tuple(map(str, range(states))), tuple(map(str, range(actions)))
    return Transitions(
        *labels, state, action, reward, np.where(rng.random(rows) < ending, -1, after)
    )


def averages(log):
    counts = np.zeros((len(log.states), len(log.actions), len(log.states)))
    np.add.at(counts, (log.state, log.action, log.next_state), 1)
    rewards = np.zeros(counts.shape[:2])
    np.add.at(rewards, (log.state, log.action), log.reward)
    visits = counts.sum(axis=-1)
    return counts / visits[..., None], rewards / visits


def test_a_value_is_that_of_the_averages_and_its_error_that_of_a_bootstrap():
    rng = np.random.default_rng(0)
    log, policy = random_log(rng, 3, 2, 3000), np.array([[1, 0], [0.5, 0.5], [0, 1]])

    def values(rows):
        part = Transitions(log.states, log.actions, *(x[rows] for x in columns))
        mdp, counts = MDP(*averages(part), 0.8), np.zeros((3, 2))
        np.add.at(counts, (part.state, part.action), 1)
        logger = counts / counts.sum(axis=1, keepdims=True)
        own, base = ((each * evaluate_policy(mdp, each)).sum(axis=1) for each in (policy, logger))
        return own, base, own - base

    columns = log.state, log.action, log.reward, log.next_state
    spreads = np.std([values(rng.integers(3000, size=3000)) for _ in range(600)], axis=0)
    found = fit(log, 0.8, policy=policy, samples=100).policy.by_state
    for estimate, mean, spread in zip(found, values(slice(None)), spreads, strict=False):
        assert_allclose(estimate.mean, mean)
        assert_allclose(estimate.std, MARGIN * spread, rtol=0.1)
        assert_allclose(estimate.upper - mean, stats.norm.ppf(0.95) * estimate.std, rtol=0.01)


def test_starts_that_come_from_the_log_add_their_own_error():
    rows = [("a", "x", 0, "", 1), ("b", "x", 2, "", 1)] * 200
    logged, given = (fit(rows, 0.9, policy=lambda state: "x", start=s) for s in (None, ["a", "b"]))
    assert logged.policy.from_start.value.std == pytest.approx(1 / np.sqrt(400), rel=0.02)
    assert given.policy.from_start.value.std < 0.005


# Six states are solved by policy iteration, and 150 by sweeps.
@pytest.mark.parametrize(("states", "gamma"), [(6, 0.9999), (150, 0.9)])
def test_a_batch_is_solved_like_single_mdps(states, gamma):
    rng = np.random.default_rng(1)
    log = random_log(rng, states, 2, 40 * states)
    pairs = LoggedPairs(log, gamma)
    shares = rng.dirichlet([1, 1], states)
    pooling, shift = rng.random((2, 3 * states, 4))
    limit = np.full((states, 4), np.inf)
    planner = Planner(pairs, pairs.by_state(shares.ravel()), np.arange(2 * states), 1e-9)
    found = planner.solve(Backups(1 - pooling, pooling, shift, -limit, limit), np.zeros(states))
    transitions, rewards = averages(log)
    for draw in range(4):
        pooled, added = (x[: 2 * states, draw].reshape(states, 2) for x in (pooling, shift))
        mixing = (1 - pooled)[..., None] * np.eye(2) + pooled[..., None] * shares[:, None]
        mdp = MDP(mixing @ transitions, (mixing @ rewards[..., None])[..., 0] + added, gamma)
        assert_allclose(found[:, draw], optimal_q(mdp).max(axis=1), rtol=1e-6)


def test_shrinkage_is_the_posterior_mean_of_the_normal_model():
    log = random_log(np.random.default_rng(2), 4, 3, 150)
    pairs = LoggedPairs(log, 0)
    advantages = Advantages(pairs, np.zeros(4))
    pooling, shift = (x[:, 0] for x in advantages.typical()[:2])
    means = (advantages.averaging @ pairs.rewards)[pairs.state]
    errors = advantages.noise.pooled * advantages.noise.spread**2 / pairs.visits
    tau_squared = errors[0] * (1 / pooling[0] - 1)
    liking = np.log(2 * pairs.visits + 1)
    prior = tau_squared * (np.eye(12) + np.equal.outer(pairs.action, pairs.action))
    prior += advantages.noise.spread**2 * np.outer(liking, liking)
    prior += 1e7 * np.equal.outer(pairs.state, pairs.state)
    expected = prior @ np.linalg.solve(prior + np.diag(errors), pairs.rewards)
    assert_allclose((1 - pooling) * pairs.rewards + pooling * means + shift, expected, atol=1e-5)


def test_luck_among_equal_actions_is_not_taken_for_a_lead():
    rng = np.random.default_rng(3)
    rows = [(s, a, rng.normal(), "", 1) for s in range(30) for a in range(4) for _ in range(5)]
    result = fit(rows, 0, samples=1000)
    assert result.probability_best.max() < 0.6
    assert result.verdict.startswith("The log cannot tell the best action in 30 of 30 states.")


def test_an_action_without_a_click_may_still_have_the_usual_rate():
    rows = [("s", "usual", row < 50, "", 1) for row in range(10_000)] + [
        ("s", "rare", 0, "", 1)
    ] * 100
    value = fit(rows, 0, policy={"s": "rare"}, samples=100).policy.from_start.value
    assert value.mean == 0
    assert value.upper > 0.005


CLIFF = [("start", "walk", -1, "edge", 0), ("edge", "step", -1, "", 1)] * 300


def test_a_policy_that_leaves_a_skilled_loggers_path_cannot_be_told_from_it():
    result = fit(CLIFF, 0.9, policy={"start": "step", "edge": "step"}, samples=100)
    assert result.verdict == (
        "The log cannot tell whether the policy beats the logging policy: that rests on untried "
        "pairs, which --untried-range can bound. Collect rows of action step in state start."
    )
    assert result.to_collect == (("start", "step"),)
    start = result.policy.from_start
    assert start.probability_better == 0.5
    assert (start.value.lower, start.value.upper) == (-np.inf, np.inf)
    assert np.isfinite(start.baseline).all()


def test_a_range_for_untried_pairs_makes_the_ends_finite():
    options = {"policy": {"start": "walk", "edge": {"walk": 0.5, "step": 0.5}}, "samples": 400}
    result = fit(CLIFF, 0.9, untried_range=(-20, 4), **options)
    value = result.policy.from_start.value
    exact = [-1 + 0.9 * (worth - 1) / 2 for worth in (-20, 4)]
    assert_allclose([value.lower, value.upper], exact, atol=0.05)
    # The columns are step and walk, and the rows edge and start.
    assert_allclose(result.lower, [[-1, -20], [-20, -1.9]], atol=0.05)
    assert_allclose(result.upper, [[-1, 4], [4, -1 + 0.9 * 4]], atol=0.05)
    unbounded = fit(CLIFF, 0.9, **options)
    assert np.isinf(unbounded.lower).tolist() == [[False, True], [True, False]]
    assert np.isinf(unbounded.upper).tolist() == [[False, True], [True, True]]
    assert np.isfinite(fit(CLIFF, 0.9, only_logged=True, samples=100).upper[1, 1])


def test_no_action_is_surely_best_beside_an_untried_one():
    rng = np.random.default_rng(4)
    rows = [
        (s, a, 10 * a + rng.normal(), "", 1) for s in range(20) for a in (0, 1) for _ in range(9)
    ]
    rows = rows[:-18] + rows[-9:]
    assert fit(rows, 0).verdict.startswith("The log cannot tell the best action in 1 of 20")
    assert fit(rows, 0, untried_range=(-5, 5)).verdict.startswith("The log tells the best")


def test_the_output_says_where_the_two_rankings_differ():
    rng, differing = np.random.default_rng(0), 0
    for _ in range(6):
        rows = [
            (s, a, rng.normal(-0.1 * a), "", 1) for s in range(11) for a in [0] * 60 + [1, 2] * 2
        ]
        result = fit(rows, 0, samples=400)
        chances = result.probability_best
        count = (chances[range(11), result.mean.argmax(axis=1)] < chances.max(axis=1)).sum()
        assert (
            result.ranking_note.startswith(f"In {count} of 11")
            if count
            else not result.ranking_note
        )
        differing += count
    assert differing


def test_the_command_opens_with_the_verdict_and_has_no_chain(tmp_path, capsys):
    log, policy = tmp_path / "log.csv", tmp_path / "policy.csv"
    lines = "".join(",".join(map(str, row)) + "\n" for row in CLIFF)
    log.write_text("s,a,r,sp,done\n" + lines.replace("start", "\x1b[2J"))
    policy.write_text("s,a\n\x1b[2J,step\nedge,step\n")
    command = ["fit", str(log), "--gamma", "1", "--policy", str(policy), "--samples", "200"]
    assert main(command) == 0
    printed = capsys.readouterr().out
    assert printed.startswith("The log cannot tell")
    assert printed.splitlines()[0].endswith("action step in state \\x1b[2J.")
    assert "200 draws" in printed
    assert main([*command, "--json"]) == 0
    record = json.loads(capsys.readouterr().out)
    assert record["to_collect"] == [["\x1b[2J", "step"]]
    assert (record["samples"], "diagnostics" in record) == (200, False)
    assert record["policy"]["from_start"]["value"]["upper"] is None
    assert main([*command, "--json", "--untried-range", "-9", "-2"]) == 0
    assert json.loads(capsys.readouterr().out)["policy"]["from_start"]["value"]["upper"] == -2


def test_without_a_discount_a_value_is_the_expected_total():
    rows = [("s", "stay", 1, "s", 0)] * 3000 + [
        ("s", "stay", 1, "", 1),
        ("s", "quit", 2, "", 1),
    ] * 1000
    result = fit(rows, 1, policy={"s": "stay"}, samples=500)
    assert result.policy.from_start.value.mean == pytest.approx(4)
    assert_allclose(result.mean, [[2, 4]], atol=0.01)
    # The mean of 1,000 geometric lengths has this error.
    assert result.policy.from_start.value.std == pytest.approx(
        MARGIN * np.sqrt(12 / 1000), rel=0.01
    )


def test_without_a_discount_a_loop_that_never_ended_is_not_known():
    rows = [("s", "wait", -1, "s", 0), ("s", "go", -1, "", 1)] * 50
    result = fit(rows, 1, policy={"s": "wait"}, samples=100)
    assert result.policy.from_start.value.lower <= -20
    assert result.to_collect[0] == ("s", "wait")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("a", "x", 1, "a", 0)], "no row of the log is done"),
        (
            [("a", "x", 1, "", 1), ("b", "x", 1, "b", 0)],
            "no logged episode ends after the state 'b'",
        ),
    ],
)
def test_without_a_discount_episodes_must_end(rows, message):
    with pytest.raises(InputError, match=message):
        fit(rows, 1)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    st.integers(0, 10**6), st.integers(1, 40), st.sampled_from([0, 0.5, 0.9999, 1]), st.booleans()
)
def test_any_small_log_gives_ordered_results(seed, rows, gamma, is_constant):
    rng = np.random.default_rng(seed)
    log = random_log(rng, 4, 3, rows, ending=0.2)
    if gamma == 1:
        log.next_state[np.unique(log.state, return_index=True)[1]] = -1
    if is_constant:
        log.reward[:] = seed % 3 - 1
    policy = "best" if seed % 2 else np.eye(3)[rng.integers(3, size=4)]
    limits = (-50, 50) if seed % 5 < 2 else None
    result = fit(log, gamma, policy=policy, untried_range=limits, samples=100)
    for each in (result, *result.policy.by_state[:3], *result.policy.from_start[:3]):
        assert np.isfinite([each.mean, each.std]).all()
        assert limits is None or np.isfinite([each.lower, each.upper]).all()
        assert np.all((each.lower <= each.mean + 1e-9) & (each.mean <= each.upper + 1e-9))
    assert_allclose(result.probability_best.sum(axis=1), 1)
