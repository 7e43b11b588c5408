"""A log gives the same rows in each of its forms, and a bad one is refused with its place."""

import gymnasium
import minari
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from probes import Counter, HostCounter, random_policy

import ecppo
from ecppo.logs.log import digest_of
from ecppo.logs.reading import named, read_log
from ecppo.logs.verdict import split
from ecppo.training.logged import reading_config

COLUMNS = {"state": ["level", "season"], "action": "valve", "reward": "profit"}


def read(data, spaces=None, **settings):
    return read_log(
        named(data), reading_config({"env": "object:", "data": named(data), **settings}), spaces
    )


def tank(rows=60, **changes):
    rng = np.random.default_rng(0)
    columns = {"time": np.arange(rows), "level": rng.normal(size=rows).round(3)}
    columns |= {"season": rng.choice(["wet", "dry"], rows), "valve": rng.random(rows).round(3)}
    return pd.DataFrame(columns | {"profit": rng.normal(size=rows).round(3)} | changes)


@pytest.fixture(scope="module")
def pendulum():
    rng = np.random.default_rng(0)
    return ecppo.record(lambda _: rng.uniform(-2, 2, 1), "gymnasium:Pendulum-v1", steps=450)


def test_a_record_holds_what_the_environment_gave(pendulum):
    env = gymnasium.make("Pendulum-v1").unwrapped
    rows = pendulum.observations, pendulum.actions, pendulum.rewards, pendulum.next_observations
    for (cosine, sine, speed), action, reward, following in zip(*rows, strict=True):
        env.state = np.array([np.arctan2(sine, cosine), speed])
        seen, paid, *_ = env.step(action)
        np.testing.assert_allclose([*following, reward], [*seen, paid], atol=1e-4)
    assert np.flatnonzero(pendulum.truncated).tolist() == [199, 399, 449]
    assert not pendulum.terminated.any() and pendulum.action_space == env.action_space


@pytest.mark.parametrize("env", [Counter, HostCounter])
def test_a_policy_and_a_function_are_recorded_alike(env):
    actions = getattr(env(), "action_space", None) if env is HostCounter else spaces.Discrete(2)
    policy = random_policy(spaces.Box(0, 1000, (1,)), actions)
    for controller in (policy, lambda _: actions.start):
        log = ecppo.record(controller, env, steps=7)
        assert log.observations[:, 0].tolist() == [0, 1, 2, 0, 1, 2, 0]
        assert log.next_observations[:, 0].tolist() == [1, 2, 3, 1, 2, 3, 1]
        assert log.terminated.sum() == 2 * (env is Counter) and log.returns.tolist() == [3, 3, 1]
        assert all(action in actions for action in log.actions[:, 0])


def test_every_form_of_a_log_gives_the_same_rows(pendulum, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    pendulum.save(tmp_path / "log.npz")
    pendulum.save(tmp_path / "log.csv")
    episodes = [
        EpisodeBuffer(
            observations=np.vstack([pendulum.observations[at], pendulum.next_observations[at[-1]]]),
            actions=pendulum.actions[at],
            rewards=pendulum.rewards[at],
            terminations=pendulum.terminated[at],
            truncations=pendulum.truncated[at],
        )
        for at in np.split(np.arange(450), [200, 400])
    ]
    with pytest.warns(UserWarning):  # Minari asks for an author and the like.
        dataset = minari.create_dataset_from_buffers(
            "pendulum/random-v0",
            episodes,
            observation_space=pendulum.observation_space,
            action_space=pendulum.action_space,
        )
    d4rl = {name: getattr(pendulum, name) for name in ("observations", "actions", "rewards")}
    d4rl |= {"next_observations": pendulum.next_observations}
    d4rl |= {"terminals": pendulum.terminated, "timeouts": pendulum.truncated}
    forms = [tmp_path / "log.npz", str(tmp_path / "log.csv"), pendulum.to_frame(), d4rl]
    for form in [*forms, dataset, "minari:pendulum/random-v0"]:
        assert digest_of(read(form)) == digest_of(pendulum)
    assert read(forms[0]).action_space == read(dataset).action_space == pendulum.action_space


def test_a_tables_rows_are_chained_by_time_and_its_texts_are_one_hot():
    frame = tank()
    log = read(frame.sample(frac=1, random_state=0).reset_index(drop=True), columns=COLUMNS)
    expected = np.column_stack([frame.level, frame.season == "dry", frame.season == "wet"])
    np.testing.assert_allclose(log.observations, expected[:-1], rtol=1e-6)
    np.testing.assert_allclose(log.next_observations, expected[1:], rtol=1e-6)
    np.testing.assert_allclose(log.rewards, frame.profit[:-1])
    assert np.flatnonzero(log.truncated).tolist() == [58] and not log.terminated.any()
    assert log.action_space == spaces.Box(frame.valve[:-1].min(), frame.valve[:-1].max(), ())


@pytest.mark.parametrize(
    ("taken", "space"),
    [
        (["shut", "open"], spaces.Discrete(2)),
        ([3, 5], spaces.Discrete(3, start=3)),
        ([0.5, 1.5, 9.0], spaces.Discrete(3)),
        (range(30), spaces.Box(0, 29, ())),
    ],
)
def test_few_actions_are_discrete(taken, space):
    assert read(tank(valve=np.resize(taken, 60)), columns=COLUMNS).action_space == space


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("level", "", "line 12.*level"),
        ("level", "1e60", "line 12: level is inf"),
        ("level", "#DIV/0!", "line 12"),
        ("profit", "much", "line 12.*much"),
        ("valve", "1e9", "line 12: valve is 1e.09, and nearly all others"),
        ("valve", "half", "line 12.*half"),
    ],
)
def test_a_bad_cell_is_named(column, cell, message, tmp_path):
    frame = tank().astype(str)
    frame.loc[10, column] = cell
    frame.to_csv(tmp_path / "tank.csv", index=False)
    with pytest.raises(ecppo.UsageError, match=message):
        read(tmp_path / "tank.csv", columns=COLUMNS)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data": tank(10)}, "9 transitions"),
        ({"columns": COLUMNS | {"reward": "gain"}}, "gain"),
        ({"data": "missing.csv"}, "cannot read"),
        ({"data": "missing.npz", "columns": {}}, "missing, damaged"),
        ({"data": "minari:missing-v0", "columns": {}}, "cannot read"),
        ({"agent": "ppo"}, "ppo"),
        ({"eval_every": 5}, "without an environment"),
        ({"buffer_size": 10}, "must hold the log"),
        ({"action_space": spaces.Box(0, 1, ())}, "together"),
        (
            {"observation_space": spaces.Box(-9, 9, (3,)), "action_space": spaces.Box(0, 0.5, ())},
            r"row \d+: valve is .* bounds",
        ),
        ({"env": "MountainCarContinuous-v0"}, "an observation has 2 numbers"),
    ],
)
def test_a_log_that_cannot_be_trained_on_is_refused(settings, message):
    with pytest.raises(ecppo.UsageError, match=message):
        ecppo.train(**{"data": tank(), "columns": COLUMNS} | settings)


def test_a_log_replaces_no_file_of_another_kind(pendulum, tmp_path):
    np.savez(tmp_path / "mine.npz", precious=1)
    with pytest.raises(ecppo.UsageError, match="not a log file"):
        pendulum.save(tmp_path / "mine.npz")
    assert np.load(tmp_path / "mine.npz")["precious"] == 1


@pytest.mark.parametrize("length", [10, 400])
def test_the_held_out_rows_are_whole_episodes_or_else_stretches(length):
    rows = np.arange(400)
    table = {"s": rows / 7, "a": rows % 2, "r": rows, "sp": (rows + 1) / 7}
    training, held_out = split(read(table | {"done": (rows + 1) % length == 0}), 0.25)
    assert sorted([*training.rewards, *held_out.rewards]) == rows.tolist()
    assert len(held_out) == 100 and set(np.bincount(np.int64(held_out.rewards) // 10)) == {0, 10}
    for part in (training, held_out):
        assert (part.terminated | part.truncated)[:-1][np.diff(part.rewards) > 1].all()
