"""Evaluating a given policy, and ruling actions out."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from ebo_tabular import fit, read_transitions
from ebo_tabular.cli import main
from ebo_theory import MDP, InputError, evaluate_policy, optimal_q

TRUE = MDP([[[0.7, 0.3], [0.2, 0.8]], [[0.5, 0.5], [0.9, 0.1]]], [[0, 1], [2, -1]], 0.8)
LOGGING = np.array([[0.8, 0.2], [0.3, 0.7]])
POLICY = np.array([[0, 1], [0.75, 0.25]])
# Two episodes from "a" and one from "b". The pair (b, y) is never visited.
SHORT = [("a", "x", 0, "b", 0), ("b", "x", 3, "", 1), ("a", "y", 1, "a", 0), ("a", "x", 2, "b", 0)]
SHORT += [("b", "x", 5, "", 1), ("b", "x", 4, "", 1)]


@pytest.fixture(scope="module")
def long_log():
    rng, state, rows = np.random.default_rng(0), 0, []
    for choice, move, noise in zip(*rng.random((2, 20_000)), rng.normal(size=20_000), strict=True):
        action = int(choice < LOGGING[state, 1])
        after = int(move < TRUE.transitions[state, action, 1])
        rows.append(("ab"[state], "xy"[action], TRUE.rewards[state, action] + noise, "ab"[after]))
        state = after
    return read_transitions(rows)


def value_of(policy):
    return (policy * evaluate_policy(TRUE, policy)).sum(axis=1)


def test_intervals_hold_the_exact_values_of_the_policy_and_of_the_logging_one(long_log):
    found = fit(long_log, 0.8, policy=POLICY, start={"a": 1, "b": 3}, level=0.999).policy
    value, baseline = value_of(POLICY), value_of(LOGGING)
    for comparison, weights in ((found.by_state, np.eye(2)), (found.from_start, [0.25, 0.75])):
        for estimate, exact in zip(comparison, (value, baseline, value - baseline), strict=False):
            assert np.all((estimate.lower < exact @ weights) & (exact @ weights < estimate.upper))
            assert np.all(estimate.upper - estimate.lower < 0.6)
        assert np.all(comparison.probability_better == 1)
    assert found.thin_pairs == ()


def test_the_chance_of_beating_a_second_policy_is_that_of_a_difference_of_means():
    noise = np.tile([-1, 1], 500)
    rows = [
        ("s", a, mean + e, "", 1) for a, mean in (("x", 0.04), ("y", 0), ("z", 9)) for e in noise
    ]
    found = fit(rows, 0.9, policy={"s": "x"}, baseline={"s": "y"}).policy
    expected = stats.norm.cdf(0.04 / np.sqrt(2 / 1000) / 1.08)
    assert found.from_start.probability_better == pytest.approx(expected, abs=0.025)
    same = fit(rows, 0.9, policy={"s": "x"}, baseline={"s": "x"}).policy.from_start
    assert (same.probability_better, same.gain.upper) == (0, 0)


FORMS = {
    "csv": lambda: io.StringIO("state,action,probability\na,y,1\nb,x,0.75\nb,y,0.25\na,x,0\n"),
    "european csv": lambda: io.StringIO("Policy\nS;A;Prob\na;y;1,000\nb;x;0,750\nb;y;0,250\n"),
    "frame": lambda: pd.DataFrame({"state": [*"abb"], "action": [*"yxy"], "p": [1, 0.75, 0.25]}),
    "dict": lambda: {"a": "y", "b": {"x": 0.75, "y": 0.25}},
    "series": lambda: pd.Series({"a": "y", "b": {"x": 0.75, "y": 0.25}}),
    "rows": lambda: [("a", "y", 1), ("b", "x", 0.75), ("b", "y", 0.25)],
    "function": lambda: lambda state: {"a": "y", "b": {"x": 0.75, "y": 0.25}}[state],
    "rounded": lambda: {"a": {"y": 0.99}, "b\u200b": {"x": 0.7425, "y": 0.2475}},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_policy_gives_the_same_value(form):
    found, expected = (fit(SHORT, 0.5, samples=500, policy=p) for p in (FORMS[form](), POLICY))
    assert_allclose(found.policy.by_state.value, expected.policy.by_state.value)


def test_a_policy_changes_no_q_value():
    assert_array_equal(fit(SHORT, 0.5, policy=POLICY).lower, fit(SHORT, 0.5).lower)


def test_the_start_is_where_episodes_begin_unless_the_rows_are_shuffled(long_log):
    found = fit(SHORT, 0.5, samples=500, policy=POLICY).policy
    assert (found.start_rule, found.start.tolist()) == ("episodes", [2 / 3, 1 / 3])
    cut_short = [("a", "x", 0, "b"), ("b", "y", 0, "b"), ("b", "y", 0, "b")] * 2
    assert fit(cut_short, 0.5, samples=500, policy=POLICY).policy.start.tolist() == [1, 0]
    shuffled = [("a", "x", 0, "b"), ("a", "y", 0, "b"), ("a", "x", 0, "a"), ("b", "x", 0, "a")]
    found = fit(shuffled, 0.5, samples=500, policy=POLICY).policy
    assert (found.start_rule, found.start.tolist()) == ("rows", [0.75, 0.25])


def test_thin_pairs_are_those_that_the_policy_takes_by_their_share_of_its_steps():
    rows = [("a", "x", 0, "b", 0), ("b", "x", 3, "", 1)] * 500 + [("a", "y", 1, "", 1)] * 2
    policy = {"a": "x", "b": {"x": 0.4, "y": 0.6}}
    found = fit(rows, 0.5, samples=500, policy=policy, prior_mean=0, prior_std=1).policy
    assert found.thin_pairs == (("b", "y", 0, pytest.approx(0.6 * 0.5 / 1.5, rel=1e-3)),)


@pytest.mark.parametrize(
    "unavailable", [[("b", "x")], {"b": ["x"]}, np.array([[False, False], [True, False]])]
)
def test_a_ruled_out_action_adds_nothing_to_any_value(long_log, unavailable):
    result = fit(long_log, 0.8, samples=500, unavailable=unavailable)
    exact = optimal_q(MDP(TRUE.transitions, TRUE.rewards - [[0, 0], [1e6, 0]], 0.8))
    assert result.available.tolist() == [[True, True], [False, True]]
    assert_allclose(result.mean[result.available], exact[result.available], atol=0.2)
    assert result.probability_best[1].tolist() == [0, 1]


def test_only_logged_actions_keep_an_optimistic_prior_out():
    result = fit(SHORT * 200, 0.5, samples=500, prior_mean=100, only_logged=True)
    assert result.mean[0, 0] == pytest.approx(1 + 0.5 * 4, abs=0.05)


def test_states_beyond_the_log_are_named_and_states_never_left_need_no_action():
    with pytest.warns(UserWarning, match="not in the log.*'elsewhere'"):
        result = fit([("a", "x", 1, "b")], 0, samples=500, policy={"a": "x", "elsewhere": "z"})
    assert result.policy.from_start.value.mean == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"policy": {"a": "x", "bb": "x"}}, "no action for the state 'b'.*has no 'bb'"),
        ({"policy": {"a": "x", "b": "xx"}}, "never takes the action 'xx'.*did you mean 'x'"),
        ({"policy": {"A": "x", "b": "x"}}, "'A' differs only in case from 'a' of the log"),
        ({"policy": {"a": {"x": 0.5}, "b": "x"}}, "state 'a' sum to 0.5"),
        ({"policy": {"a": {"x": 2, "y": -1}, "b": "x"}}, "row 0: probability is 2"),
        ({"policy": io.StringIO("s,a\na,x\na,y\nb,x\n")}, "state 'a' has 2 actions"),
        ({"policy": io.StringIO("s,a\na,x\nb,x\na,x\n")}, "line 4 repeats .* of line 2"),
        ({"policy": io.StringIO("s,a,p\na,x,half\n")}, "line 2: probability is 'half'"),
        ({"policy": np.array([0, 1])}, r"shape \(2,\)"),
        ({"policy": POLICY, "only_logged": True}, "'y' is ruled out"),
        ({"policy": POLICY, "baseline": "absent.csv"}, "cannot read absent.csv"),
        ({"policy": POLICY, "start": "c"}, "no state 'c'"),
        ({"policy": POLICY, "start": {"a": -1}}, "weight -1"),
        ({"untried_range": (1, 0)}, "lower end first"),
        ({"untried_range": (0, np.nan)}, "untried_range is nan"),
        ({"untried_range": (0, 1), "prior_mean": 0}, "leave one out"),
        ({"gaps": "skip"}, "choose 'cut' or 'chain'"),
        ({"baseline": POLICY}, "give a policy too"),
        ({"unavailable": {"b": ["x", "y"]}}, "every action of the state 'b'"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(InputError, match=message):
        fit(SHORT, 0.5, **options)


def test_the_command_prints_and_writes_the_same_evaluation(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["machine", "move", "pay", "then", "done"]
    pd.DataFrame(SHORT, columns=names).replace("a", "=a").to_csv("log.csv")
    (tmp_path / "policy.csv").write_text("machine,move\n=a,x\nb,x\n")
    (tmp_path / "barred.csv").write_text("state,action\nb,y\n")
    command = ["fit", "log.csv", "--gamma", "0.5", "--columns", *names, "--policy", "policy.csv"]
    command += ["--unavailable", "barred.csv", "--start", "=a", "--out", "out"]
    assert main(command) == 0
    printed, record = capsys.readouterr().out, json.loads((tmp_path / "out/fit.json").read_text())
    expected = fit(SHORT, 0.5, policy={"a": "x", "b": "x"}, unavailable=[("b", "y")], start="a")
    start = expected.policy.from_start
    assert record["policy"]["from_start"]["value"] == start.value._asdict()
    assert (record["mean"][1][1], record["available"][1]) == (None, [True, False])
    assert [pair["state"] for pair in record["policy"]["thin_pairs"]] == ["=a", "b"]
    assert f"beats the logging policy: {start.probability_better:.3f}" in printed
    assert "nan" not in printed
    with (tmp_path / "out/value.csv").open() as file:
        first = next(csv.DictReader(file))
    assert (first["state"], float(first["upper"])) == ("'=a", start.value.upper)

    for name in ("fit.csv", "fit.json", "fit.png"):
        (tmp_path / "out" / name).unlink()
    assert main(command) == 2
    assert "value.csv already exists" in capsys.readouterr().err
