import io
import json

import gymnasium
import numpy as np
import pytest

import ebo_theory as ebo
from ebo_theory.cli import main


@pytest.mark.parametrize(
    ("name", "gamma", "value"), [("FrozenLake-v1", 0.99, 0.5420), ("CliffWalking-v1", 0.9, -7.4581)]
)
def test_start_values_of_toy_text_environments(name, gamma, value):
    for mdp in (
        ebo.gymnasium_mdp(gymnasium.make(name), gamma),
        ebo.load_mdp(f"gymnasium:{name}", gamma=gamma),
    ):
        assert mdp.start @ ebo.optimal_q(mdp).max(axis=1) == pytest.approx(value, abs=5e-5)


def test_an_edit_to_the_environment_is_in_its_mdp():
    env = gymnasium.make("FrozenLake-v1")
    env.unwrapped.P[0][0] = [(1.0, 0, 7.0, True)]
    assert ebo.optimal_q(ebo.gymnasium_mdp(env, 0.5))[0, 0] == pytest.approx(7)
    env.unwrapped.P[3][1] = [(1.0, -1, 0, False)]
    with pytest.raises(ebo.InputError, match=r"P\[3\]\[1\] cannot be read"):
        ebo.gymnasium_mdp(env, 0.5)


def doubled_rewards():
    return gymnasium.wrappers.TransformReward(gymnasium.make("FrozenLake-v1"), lambda r: 2 * r)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: "Blackjack-v1", "BlackjackEnv has no transition table"),
        (lambda: "FrozenLak-v1", "Did you mean: `FrozenLake`"),
        (lambda: 3, "int has no transition table"),
        (doubled_rewards, "wrapper TransformReward"),
        (lambda: gymnasium.make("Taxi-v4", fickle_passenger=True), "fickle"),
    ],
)
def test_an_environment_that_no_table_describes_is_refused(make, message):
    with pytest.raises(ebo.InputError, match=message):
        ebo.gymnasium_mdp(make(), 0.9)


@pytest.mark.parametrize(
    "function",
    [
        ebo.optimal_q,
        ebo.evaluate_policy,
        ebo.evaluation_operator,
        ebo.optimality_operator,
        ebo.verify_mdp,
        ebo.load_mdp,
    ],
)
def test_an_environment_in_place_of_an_mdp_gets_the_remedy(function):
    with pytest.raises(ebo.InputError, match="gymnasium_mdp"):
        function(gymnasium.make("FrozenLake-v1"))


def test_the_command_takes_an_environment_and_asks_for_its_discount(capsys):
    assert main(["verify", "gymnasium:FrozenLake-v1"]) == 2
    assert "--gamma" in capsys.readouterr().err
    assert main(["verify", "gymnasium:FrozenLake-v1", "--gamma", "0", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["mean"][14] == pytest.approx([0, *[1 / 3] * 3])


@pytest.mark.parametrize("name", ["mdp.json", "mdp.npz"])
def test_the_start_survives_a_file_that_is_already_open(tmp_path, name):
    ebo.save_mdp(ebo.gymnasium_mdp("CliffWalking-v1", 0.9), tmp_path / name)
    with (tmp_path / name).open("rb") as file:
        assert np.flatnonzero(ebo.load_mdp(file).start).tolist() == [36]


def test_a_given_discount_stands_in_for_the_files():
    text = '{"transitions": [[[1]]], "rewards": [[3]], "gamma": 0.5}'
    assert ebo.load_mdp(io.StringIO(text), gamma=0.25).gamma == 0.25


@pytest.mark.parametrize(("start", "message"), [(0, r"shape \(\)"), ([0.5], "start sums to 0.5")])
def test_a_start_that_is_no_law_is_named(start, message):
    with pytest.raises(ebo.InputError, match=message):
        ebo.MDP([[[1]]], [[3]], 0.5, start=start)
