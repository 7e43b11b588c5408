import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ebo_theory as ebo
from ebo_theory.cli import main
from ebo_theory.contraction import check_euclidean_bound


def names_with(verdict, checks):
    return {check.name for check in checks if check.verdict == verdict}


@pytest.mark.parametrize(
    ("mdp", "variance"),
    [
        (ebo.random_mdp(4, 3, gamma=0.6, seed=1), 2),
        (ebo.random_mdp(1, 1, gamma=0.5), 0.2),
        (ebo.random_mdp(3, 2, gamma=0), 0.2),
        (ebo.random_mdp(3, 2, gamma=0.3), 0),
        (ebo.random_mdp(3, 2, gamma=0.3, reward_std=0), 0),
        (ebo.random_mdp(3, 2, gamma=0.3, reward_std=1e12), 1e-9),
    ],
)
def test_every_check_runs_and_passes(mdp, variance):
    report = ebo.verify_mdp(mdp, noise_var=variance)
    assert [check.verdict for check in report.checks] == ["pass"] * 11


def test_costly_checks_are_reported_as_skipped():
    report = ebo.verify_mdp(ebo.random_mdp(15, 3, gamma=0.999999))
    assert report.passed
    skipped = {"kronecker", "monte-carlo-mean", "monte-carlo-covariance"}
    assert names_with("skipped", report.checks) == skipped


@pytest.mark.parametrize(
    ("shift", "factor", "failures"),
    [
        (1e-7, 1, {"mean", "stationary", "iteration"}),
        (0, 1 + 1e-7, {"kronecker", "stationary", "iteration"}),
        (0.05, 1, {"mean", "stationary", "iteration", "monte-carlo-mean"}),
        (0, 1.1, {"kronecker", "stationary", "iteration", "monte-carlo-covariance"}),
    ],
)
def test_a_wrong_fixed_point_fails_and_exits_with_1(monkeypatch, capsys, shift, factor, failures):
    def wrong(operator, noise):
        right = ebo.fixed_point(operator, noise)
        return ebo.Gaussian(right.mean - shift, right.covariance * factor)

    monkeypatch.setattr("ebo_theory.verify.fixed_point", wrong)
    assert main(["verify", "--json"]) == 1
    result = json.loads(capsys.readouterr().out)
    assert not result["passed"]
    theorem_2 = [check for check in result["checks"] if check["claim"].startswith("Theorem 2")]
    assert {check["name"] for check in theorem_2 if check["verdict"] == "fail"} == failures


def test_the_euclidean_check_fails_around_a_law_that_is_not_fixed():
    operator, noise = ebo.evaluation_operator(ebo.paper_mdp()), ebo.GaussianNoise(variance=9)
    assert not check_euclidean_bound(operator, noise, ebo.Gaussian([[0, 0]], 0.1))


def test_json_holds_the_moments_of_the_users_mdp(tmp_path, capsys):
    ebo.save_mdp(ebo.MDP([[[1], [1]]], [[1, 3]], 0.5, [[1, 0]]), tmp_path / "m.npz")
    assert main(["verify", str(tmp_path / "m.npz"), "--noise-var", "3", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert_allclose(result["mean"], [[2, 4]])
    assert_allclose(result["covariance"], [[4, 1], [1, 4]])
    assert result["format_version"] == 1


def test_the_table_shows_each_claim_and_the_file_name_as_it_is(tmp_path, capsys):
    path = tmp_path / "[red]:smile:.json"
    ebo.save_mdp(ebo.paper_mdp(), path)
    assert main(["verify", str(path)]) == 0
    printed = capsys.readouterr().out
    for expected in (path.name, "-3.345334", "<= 0.907508", "11 passed, 0 failed, 0 skipped"):
        assert expected in printed


def test_the_double_q_command_keeps_proof_and_observation_apart(capsys):
    assert main(["double-q", "--json"]) == 0
    checks = json.loads(capsys.readouterr().out)["checks"]
    assert [check["name"].split("/")[0] for check in checks] == ["proved"] + ["observed"] * 4
    assert (checks[0]["bound"], checks[0]["measured"]) == pytest.approx((0.005, 0.22725))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.json"], "missing.json: "),
        (["."], "give a JSON or NPZ file"),
        (["--noise-var", "-1"], "noise variance is -1"),
        (["--noise-var", "nan"], "noise variance is nan"),
        (["--noise-var", "1e300"], "at most 1e+100"),
        (["--seed", "-1"], "seed is -1"),
    ],
)
def test_bad_input_exits_with_2_and_one_line(arguments, message, capsys):
    assert main(["verify", *arguments, "--json"]) == 2
    printed = capsys.readouterr()
    assert printed.out == ""
    assert message in printed.err
    assert printed.err.count("\n") == 1


@pytest.mark.parametrize(
    ("states", "gamma", "message"), [(2_001, 0.9, "limit is 2,000"), (1, 1 - 1e-9, "too near 1")]
)
def test_mdps_past_the_limits_are_refused(states, gamma, message):
    with pytest.raises(ebo.InputError, match=message):
        ebo.verify_mdp(ebo.MDP(np.eye(states)[:, None], np.zeros((states, 1)), gamma))
