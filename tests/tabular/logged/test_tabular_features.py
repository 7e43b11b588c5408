"""Linear features against Theorem 2, closed forms, and a task whose values are known."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ebo_tabular import fit, read_transitions
from ebo_tabular.cli import main
from ebo_tabular.logged.features.basis import Basis, encode
from ebo_tabular.logged.features.lstd import Block, Moments
from ebo_theory import AffineOperator, GaussianNoise, InputError, fixed_point

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("gamma", [0, 0.8])
@pytest.mark.parametrize("solver", ["fixed_point", "least_residual"])
def test_the_weights_have_theorem_2s_mean_and_its_long_run_covariance(gamma, solver):
    """Frozen noise sums the autocovariances of the EBO's chain, and at γ = 0 only one is left."""
    rng, rows = np.random.default_rng(0), 400
    table, (state, after) = rng.normal(size=(6, 3)), rng.integers(6, size=(2, rows))
    table[:, 0] = 1
    features, following = table[state], gamma * table[after]
    block = Block(features, features - following, state + rng.normal(size=rows) * (1 + state))
    no_ridge = [np.zeros(3)] * (1 if solver == "fixed_point" else 2)
    solution = getattr(Moments([block], 3), solver)(*no_ridge)
    # One draw for each row's noise alone gives the covariance exactly.
    influences = solution.projected_noise(block, np.eye(rows, dtype=np.int8)) @ solution.response.T

    project = np.linalg.pinv(features)
    matrix = project @ following
    operator = AffineOperator((project @ block.rewards)[None], matrix)
    mean = fixed_point(operator, GaussianNoise(variance=1)).mean[0]
    variances = (block.rewards - block.differences @ mean) ** 2 * rows / (rows - 3)
    law = fixed_point(operator, GaussianNoise(covariance=(project * variances) @ project.T))
    lagged = np.linalg.solve(np.eye(3) - matrix, law.covariance)
    assert_allclose(solution.weights, mean)
    assert_allclose(influences.T @ influences, lagged + lagged.T - law.covariance, rtol=1e-4)


def test_the_fourier_features_approach_a_gaussian_kernel_and_average_over_actions():
    rng = np.random.default_rng(1)
    states, actions = np.float32([[0, 0], [1, 1]]), np.float32([[0], [2]])
    products = []
    for _ in range(100):
        basis = Basis(states, actions, 2, rng)
        first, second = basis(np.arange(2), np.eye(2))[:, 4:]
        products.append(first @ second)
    assert np.mean(products) == pytest.approx(np.exp(-(1 + 1 + 4) / 8), abs=0.02)
    mixed = basis(np.zeros(1, int), np.array([[0.25, 0.75]]))[0]
    assert_allclose(mixed, [0.25, 0.75] @ basis(np.zeros(2, int), np.eye(2)), atol=1e-6)


def test_numbers_are_standardised_and_categories_one_hot():
    columns = {"x": np.array([1e9, 1e9 + 2, 1e9 + 5]), "site": np.array([*"cab"]), "k": np.ones(3)}
    inputs = encode(columns, np.array([0, 1]))
    assert_allclose(inputs[:, [0, 4]].T, [[-1, 1, 4], [0, 0, 0]])
    assert_allclose(inputs[:, 1:4], np.sqrt(2) * np.eye(3)[[2, 0, 1]])


def drift_log(rows, logged=lambda x, rng: rng.choice([-1, 0, 1]), seed=0):
    """x' = x/2 + action + noise, paid x, and 3 more in the north. Episodes last 20 steps."""
    rng, records = np.random.default_rng(seed), []
    for row in range(rows):
        if row % 20 == 0:
            x, site = 0.0, ("north", "south")[row // 20 % 2]
        action = logged(x, rng)
        records.append(
            (row // 20, x, site, action, x + 3 * (site == "north") + rng.normal(0, 0.3), 0)
        )
        x = x / 2 + action + rng.normal(0, 0.5)
    return pd.DataFrame(records, columns=["episode", "x", "site", "action", "reward", "done"])


OPTIONS = {"columns": {"state": ["x", "site"]}, "features": True, "samples": 400}
HALF_UP = {0: 0.5, 1: 0.5}


def test_a_linear_tasks_values_are_recovered():
    result = fit(drift_log(1500), 0.5, policy=lambda x: HALF_UP, level=0.99, **OPTIONS)
    # V = 4x/3 + 4·(mean action)/3, plus 6 in the north.
    start = result.policy.from_start
    north = result.policy.start[["north" in state for state in result.states]].sum()
    for estimate, exact in zip(start, (2 / 3 + 6 * north, 6 * north, 2 / 3), strict=False):
        assert estimate.lower < exact < estimate.upper
    assert start.gain.upper - start.gain.lower < 0.5
    assert result.verdict.startswith("The policy beats the logging policy")

    assert len(result.states) == 1000
    x = np.array([float(state[1:].split(",")[0]) for state in result.states])
    bonus = 6 * np.array(["north" in state for state in result.states])
    exact = (4 * x / 3 + bonus + 1 / 3)[:, None] + 2 * np.array(result.actions, int) / 3
    assert np.mean((result.lower < exact) & (exact < result.upper)) > 0.95
    assert np.median(abs(result.mean - exact)) < 0.1
    assert np.median(result.probability_best[:, result.actions.index("1")]) > 0.95


def test_a_policy_that_leaves_the_logged_region_is_named():
    log = drift_log(600, lambda x, rng: rng.choice([-1, 1]) if abs(x) < 0.5 else -int(np.sign(x)))
    result = fit(log, 0.9, policy=lambda x: 1, **OPTIONS)
    assert "outside the logged region" in result.verdict
    assert np.isinf([*result.policy.from_start.value[2:], *result.upper.ravel()]).all()
    assert result.verdict.startswith("The log cannot tell")
    assert result.policy.from_start.probability_better == 0.5
    assert_allclose(result.probability_best, 1 / len(result.actions))
    state, action = result.to_collect[0]
    assert (float(state[1:].split(",")[0]) > 0.5, action) == (True, "1")


def test_the_command_gives_what_python_does_for_a_policy_column(tmp_path, capsys):
    log = drift_log(200).assign(plan=lambda frame: 1 * (frame.x < 0))
    log.to_csv(tmp_path / "log.csv", sep=";", decimal=",", index=False)
    command = ["fit", str(tmp_path / "log.csv"), "--gamma", "0.5", "--features", "--samples", "400"]
    command += ["--columns", "state=x,site", "--policy", "plan", "--out", str(tmp_path / "out")]
    assert main(command) == 0
    printed, record = capsys.readouterr().out, json.loads((tmp_path / "out/fit.json").read_text())
    expected = fit(log, 0.5, policy=lambda x: x < 0, **OPTIONS)
    assert record["policy"]["from_start"]["value"] == expected.policy.from_start.value._asdict()
    assert printed.splitlines()[0] == record["verdict"] == expected.verdict
    assert record["features"]
    assert "These are 13 of the states" in printed
    assert "(0.0, 'south')" in printed.partition("value from each state")[2]


@pytest.mark.parametrize("scale", [1, 1e90])
def test_a_bandit_with_vectors_needs_no_policy(scale):
    rng = np.random.default_rng(2)
    rows = [
        (x, a, scale * (x[0] if a == "on" else 0.0))
        for x, a in zip(rng.normal(size=(300, 12)), ["on", "off"] * 150, strict=True)
    ]
    result = fit(rows, 0, features=True, samples=200)
    first = np.array([float(state[1:].split(",")[0]) for state in result.states])
    clear = abs(first) > 1
    assert result.policy is None
    assert np.mean((result.probability_best[clear, 1] > 0.5) == (first[clear] > 0)) > 0.95


def shops(count, rows, seed):
    """Each shop has its own better offer, which pays 1 more."""
    rng = np.random.default_rng(seed)
    better, shop = rng.integers(2, size=count), rng.integers(count, size=rows)
    offer = rng.integers(2, size=rows)
    log = {"state": 1001 + shop, "action": offer, "reward": rng.normal(offer == better[shop], 0.5)}
    return log, lambda state: better[state - 1001]


@pytest.mark.parametrize("count", [12, 60])
def test_numbered_shops_are_categories(count):
    log, policy = shops(count, 2000, seed=count)
    options = {"features": True, "samples": 200}
    lettered = log | {"state": [f"s{number}" for number in log["state"]]}
    expected = fit(lettered, 0, policy=lambda state: policy(int(state[1:])), **options)
    value = fit(log, 0, policy=policy, **options).policy.from_start.value
    assert_allclose(value, expected.policy.from_start.value)
    assert value.lower < 1 < value.upper


def test_numbered_offers_are_categories():
    rng = np.random.default_rng(0)
    worth, offer = rng.normal(size=40), rng.integers(40, size=2000)
    log = {"state": rng.random(2000), "action": offer, "reward": rng.normal(worth[offer], 0.3)}
    result = fit(log, 0, features=True, samples=200)
    assert np.mean((result.lower < worth) & (worth < result.upper)) > 0.85


def test_too_many_numbered_shops_are_refused_like_named_ones_but_a_fine_magnitude_is_not():
    log, _ = shops(300, 3000, seed=0)
    with pytest.raises(InputError, match="'state' has 300 categories"):
        fit(log, 0, features=True, samples=100)
    log["reward"] = abs(log["state"] - 1100) * log["action"]
    assert fit(log, 0, features=True, samples=100).mean[-1, 1] == pytest.approx(200, rel=0.05)


def test_a_stray_text_among_numbers_is_named():
    log = drift_log(200).astype({"x": object})
    log.loc[7, "x"] = "?"
    with pytest.raises(InputError, match=r"row 7: x is '\?', but most of its values are numbers"):
        read_transitions(log, columns=OPTIONS["columns"], features=True)
    log["x"] = [*range(7), "7+"] * 25
    with pytest.warns(UserWarning, match="all are read as categories"):
        read_transitions(log, columns=OPTIONS["columns"], features=True)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"policy": None}, "give a policy"),
        ({}, {"prior_mean": 0}, "prior_mean is for tables"),
        ({"site": [f"s{n}" for n in range(120)]}, {}, "'site' has 120 categories"),
        ({"action": [f"a{n}" for n in range(120)]}, {}, "120 actions"),
        ({"action": range(120)}, {"policy": lambda x: "up"}, "give a finite number"),
        ({"x": np.nan}, {}, "row 0: x is missing"),
        ({"next_x": np.arange(120) + 9.5, "next_site": "north"}, {}, "no action for most"),
    ],
)
def test_what_features_cannot_take_is_named(change, options, message):
    with pytest.raises(InputError, match=message):
        fit(drift_log(120).assign(**change), 0.5, **(OPTIONS | {"policy": "action"} | options))


def test_continuous_actions_get_the_linear_tasks_values():
    log = drift_log(1500, lambda x, rng: rng.uniform(-1, 1))
    result = fit(log, 0.5, policy=lambda x: 0.5, level=0.99, **OPTIONS)
    gain = result.policy.from_start.gain
    assert gain.lower < 2 / 3 < gain.upper < gain.lower + 0.5
    assert result.verdict.startswith("The policy beats the logging policy")


@pytest.mark.parametrize(
    "logged", [lambda x, rng: rng.uniform(-1, 1), lambda x, rng: rng.integers(2)]
)
def test_an_action_that_the_log_lacks_is_outside_and_the_verdict_says_what_to_collect(logged):
    result = fit(drift_log(600, logged), 0.5, policy=lambda x: 3, **OPTIONS)
    assert "outside the logged region" in result.verdict
    assert "Collect rows of action 3 at " in result.verdict and "x " in result.verdict


def test_at_the_edge_of_the_logged_actions_only_the_gains_near_end_is_known():
    log = drift_log(8000, lambda x, rng: rng.normal(0, 0.5))
    result = fit(log, 0.5, policy=lambda x: 1, **OPTIONS)
    gain = result.policy.from_start.gain
    assert 1 < gain.lower < 4 / 3 and gain.upper == np.inf
    assert "beats the logging policy, by at least" in result.verdict
    costs = fit(log.assign(reward=-log.reward), 0.5, policy=lambda x: 1, **OPTIONS)
    loss = costs.policy.from_start.gain
    assert loss.lower == -np.inf and loss.upper == pytest.approx(-gain.lower, abs=0.05)
