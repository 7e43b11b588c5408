import csv
import json

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from ebo_tabular import AGENTS, Learning, learn
from ebo_tabular.cli import main
from ebo_tabular.figures import learning_figure
from ebo_tabular.online import agents
from ebo_tabular.online.tasks import open_task
from ebo_theory import MDP, InputError, save_mdp


def agent_after(name, rewards_by_action):
    """An agent in one state, which every action leads back to. Its γ is 0.5."""
    shape = len(rewards_by_action), 1
    agent = agents.Agent(name, shape, np.random.default_rng(0), gamma=0.5, noise=2, epsilon=0.2)
    for action, rewards in enumerate(rewards_by_action):
        zeros = np.zeros(len(rewards), int)
        agent.posterior.add(zeros, zeros + action, np.array(rewards, float), zeros)
    return agent


@pytest.mark.parametrize(
    ("name", "variance"), [("posterior", 4), ("frozen", 4), ("ebo", 4 / 3), ("double-ebo", 4 / 3)]
)
def test_frozen_noise_adds_up_and_fresh_noise_averages_out(name, variance):
    # Three rows and the imagined one give a mean reward of 3, and σ = 1.
    agent = agent_after(name, [[3, 4, 5]])
    draws = [agent.draw().item() for _ in range(1500)][10:]
    assert np.mean(draws) == pytest.approx(6, abs=0.2)
    assert np.var(draws) == pytest.approx(variance, rel=0.12)


@pytest.mark.parametrize(("name", "bias"), [("ebo", 1 / np.sqrt(np.pi)), ("double-ebo", 0)])
def test_the_second_table_removes_the_bias_of_the_maximum(name, bias):
    agent = agent_after(name, [[0] * 3] * 2)
    assert np.mean([agent.draw() for _ in range(2000)]) == pytest.approx(bias, abs=0.08)


def test_epsilon_greedy_splits_ties():
    policy = agent_after("epsilon-greedy", [[1], [1], [0], [0]]).policy()
    assert_allclose(policy.ravel(), [0.45, 0.45, 0.05, 0.05])


def test_the_sparse_backup_of_large_tasks_equals_the_dense_one(monkeypatch):
    dense = learn("deep-sea:4", "double-ebo", episodes=15, seeds=1)
    monkeypatch.setattr(agents, "_MOST_DENSE_ENTRIES", 0)
    assert_allclose(learn("deep-sea:4", "double-ebo", episodes=15, seeds=1).regret, dense.regret)


@pytest.mark.parametrize(
    ("task", "horizon", "best"),
    [
        ("deep-sea:7", 7, 0.99),
        ("river-swim", 20, 3.397),
        ("gymnasium:FrozenLake-v1", 100, 0.744),
        ("gymnasium:CliffWalking-v1", 100, -13),
    ],
)
def test_tasks_have_their_known_best_returns(task, horizon, best):
    result = learn(task, "frozen", episodes=1, seeds=1)
    assert (result.horizon, result.best_return) == (horizon, pytest.approx(best, abs=5e-4))


@pytest.mark.parametrize("size", [5, 20])
def test_one_path_in_2_to_the_n_reaches_the_treasure(size):
    with open_task(f"deep-sea:{size}") as task:
        value = task.model.expected_return(np.full(task.shape, 0.5), size)
    assert value == pytest.approx(2**-size - 0.005)


@pytest.mark.parametrize("task", ["river-swim", "gymnasium:CliffWalking-v1"])
def test_exact_regret_agrees_with_the_returns_received(task):
    result = learn(task, "epsilon-greedy", epsilon=0.9, episodes=400, seeds=1, horizon=12)
    errors = (result.best_return - result.regret - result.returns).ravel()
    assert abs(errors.mean()) < 3.5 * stats.sem(errors)
    assert result.regret.min() > 0


@pytest.mark.slow
def test_sampling_agents_solve_deep_sea_and_dithering_does_not():
    solved = [
        row["solved"] for row in learn("deep-sea:6", episodes=300, seeds=2, noise=0.1).summary()
    ]
    assert dict(zip(AGENTS, solved, strict=True)) == dict.fromkeys(AGENTS, 2) | {
        "epsilon-greedy": 0
    }


@pytest.mark.slow
def test_posterior_sampling_has_the_least_regret_on_river_swim():
    result = learn(
        "river-swim", ["posterior", "double-ebo", "epsilon-greedy"], episodes=300, seeds=5
    )
    posterior, double, greedy = (row["total_regret"] for row in result.summary())
    assert posterior == pytest.approx(73, abs=25)
    assert posterior < double < greedy


def test_a_run_depends_only_on_its_agent_and_seed():
    together = learn("river-swim", ["ebo", "posterior"], episodes=12, seeds=3)
    alone = learn("river-swim", "posterior", episodes=12, seeds=1, seed=2)
    assert_array_equal(alone.regret[0, 0], together.regret[1, 2])
    assert not np.array_equal(together.regret[1, 1], together.regret[1, 2])


def test_an_mdp_starts_at_its_start_and_ends_in_an_absorbing_state():
    transitions = np.eye(3)[[[0, 0], [0, 2], [0, 0]]]
    rewards = [[0, 0], [1, 0], [3, 3]]
    result = learn(
        MDP(transitions, rewards, 0.9, start=[0, 1, 0]), "posterior", episodes=60, seeds=2
    )
    assert (result.best_return, result.horizon) == (3, 10)
    assert_array_equal(result.returns, 3 - result.regret)
    assert np.median(result.returns[..., -20:]) == 3
    with pytest.raises(InputError, match="starts in state 0, which it can never leave"):
        learn(MDP(transitions, rewards, 0.9))


class Matching(gymnasium.Env):
    """Pays 1 for naming the first part of the observation, whose spaces do not start at 0."""

    observation_space = spaces.Tuple([spaces.Discrete(2, start=5), spaces.Discrete(2)])
    action_space = spaces.MultiDiscrete([2, 1], start=[5, 0])
    prize, closed = 1.0, False

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = 5 + self.np_random.integers(2), self.np_random.integers(2)
        return self.shown, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.shown, self.prize * (action[0] == self.shown[0]), True, False, {}

    def close(self):
        self.closed = True


def test_an_environment_without_a_table_is_learned_from_its_returns():
    env = Matching()
    env.prize = 2.0
    result = learn(env, "posterior", episodes=100, seeds=2)
    assert (result.regret, result.summary()[0]["final_return"], env.closed) == (None, 2, False)
    assert len(learning_figure(result).axes) == 1
    assert list(result.to_frame("polars").columns) == ["agent", "seed", "episode", "return"]
    env.prize = np.nan
    with pytest.raises(InputError, match="paid nan"):
        learn(env)


def test_a_wrapper_that_changes_rewards_is_obeyed_and_hides_the_table():
    env = gymnasium.wrappers.TransformReward(gymnasium.make("CliffWalking-v1"), lambda _: 2)
    result = learn(gymnasium.wrappers.TimeLimit(env, 3), "frozen", episodes=2, seeds=1)
    assert (result.regret, result.horizon, result.returns.ravel().tolist()) == (None, 3, [6, 6])


def test_the_summary_by_hand():
    returns = np.zeros((1, 3, 40))
    returns[0, 0, 5:], returns[0, 1, 1::2], returns[0, 2, ::3] = 1, 1, 1
    rates = {"gamma": 0.9, "noise": 1, "epsilon": 0}
    (row,) = Learning("t", ("ebo",), (0, 1, 2), returns, 1 - returns, 1, 0.5, 1, **rates).summary()
    assert (row["solved"], row["episodes_to_solve"]) == (2, 20)  # of 15, 20 and never
    interval = stats.ttest_1samp([5, 20, 26], 0).confidence_interval(0.95)
    assert (row["total_regret_lower"], row["total_regret_upper"]) == pytest.approx(interval)


def test_the_command_writes_agreeing_files_and_overwrites_none(tmp_path, capsys):
    save_mdp(MDP([[[1], [1]]], [[0, 1]], 0.5), tmp_path / "$bandit$.json")
    command = ["learn", str(tmp_path / "$bandit$.json"), "--agents", "ebo", "epsilon-greedy"]
    command += ["--episodes", "6", "--seeds", "3", "--out", str(tmp_path)]
    assert main([*command, "--json"]) == 0
    record = json.loads(capsys.readouterr().out)
    assert record == json.loads((tmp_path / "learn.json").read_text())
    with (tmp_path / "learn.csv").open() as curves, (tmp_path / "episodes.csv").open() as episodes:
        last, rows = list(csv.DictReader(curves))[-1], list(csv.DictReader(episodes))
    greedy = record["summary"][1]
    assert float(last["total_regret_upper"]) == pytest.approx(greedy["total_regret_upper"])
    assert sum(float(row["regret"]) for row in rows[18:]) / 3 == pytest.approx(
        greedy["total_regret"]
    )
    assert (tmp_path / "learn.png").read_bytes().startswith(b"\x89PNG")
    assert main(command) == 2
    assert "already exists" in capsys.readouterr().err


def test_a_terminal_gets_a_progress_bar_on_stderr_and_the_table_on_stdout(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert main(["learn", "deep-sea:2", "--episodes", "2", "--seeds", "1"]) == 0
    out, err = capsys.readouterr()
    assert "100%" in err
    assert "0 of 1" in out
    assert "Learning" not in out
