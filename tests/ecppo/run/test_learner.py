"""Learning in a loop that the user owns."""

import copy

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from probes import TINY, HostCounter, tiny

import ecppo
from ecppo.core.arrays import to_arrays

BOX, TWO = spaces.Box(-9, 9, (2,)), spaces.Discrete(2)
SMALL = {"num_envs": 16, "rollout_steps": 16, "hidden": (32,)}
NO, ONES, SEEN = np.zeros(4, bool), np.ones(4), np.zeros((4, 2))


class Loop:
    """Copies of an environment, stepped by the caller's hand."""

    def __init__(self, make, count):
        self.envs = [make() for _ in range(count)]
        self.seen = [np.array(env.reset(seed=n)[0]) for n, env in enumerate(self.envs)]

    def run(self, learner, steps):
        for _ in range(steps):
            self.finish(learner, learner.act(np.array(self.seen)))

    def finish(self, learner, actions):
        results = [env.step(action) for env, action in zip(self.envs, actions, strict=True)]
        finals, rewards, terminated, truncated, _ = map(list, zip(*results, strict=True))
        learner.observe(rewards, terminated, truncated, np.array(finals))
        for n, env in enumerate(self.envs):
            self.seen[n] = np.array(env.reset()[0] if terminated[n] or truncated[n] else finals[n])


def cartpole():
    return gymnasium.make("CartPole-v1", max_episode_steps=20)


def learner_for(make, **settings):
    return ecppo.Learner(make().observation_space, make().action_space, **settings)


def contents(learner):
    """All that counts: rows of the rollout that have not been reached are scratch."""
    stored, time = learner._stored(), learner._time
    rows = {n: a[:time] for n, a in to_arrays(stored.pop("rollout")).items()}
    return to_arrays(stored) | rows | learner.metrics


@pytest.mark.slow
@pytest.mark.parametrize(
    ("time_limits", "expected"), [("bootstrap", None), ("terminal", [1.75, 1.5, 1])]
)
def test_values_and_metrics_are_those_of_train(time_limits, expected):
    """Episodes of three steps are cut off. Actions do nothing, so both see the same data."""
    settings = {
        "agent": "ppo",
        "gamma": 0.5,
        "time_limits": time_limits,
        "steps": 256 * 25,
        **SMALL,
    }
    learner = learner_for(HostCounter, **settings)
    Loop(HostCounter, 16).run(learner, 16 * 25)
    with pytest.warns(UserWarning, match="no reward signal"):
        result = ecppo.train(HostCounter, progress=False, **settings)
    assert list(learner.metrics) == list(result.metrics) and learner.steps_done == 256 * 25
    for name in ("episode_return", "last_return", "episodes"):
        np.testing.assert_array_equal(learner.metrics[name], result.metrics[name][0])
    ours, trains = (one.policy().value([[0], [1], [2]]).mean for one in (learner, result))
    np.testing.assert_allclose(ours, expected or trains, rtol=0.05)
    assert expected or ours[2] > 1.5


@pytest.mark.slow
def test_it_learns_cartpole_as_train_does():
    settings = {"agent": "ppo", "num_envs": 32, "steps": 150_000}

    def make():
        return gymnasium.make("CartPole-v1")

    learner = learner_for(make, **settings)
    Loop(make, 32).run(learner, learner.config.steps // 32)
    trained = ecppo.train("CartPole-v1", progress=False, **settings).policy()
    ours, trains = (ecppo.evaluate(p, "CartPole-v1").mean for p in (learner.policy(), trained))
    assert min(ours, trains) > 400


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"memory": "gru", "memory_size": 8, "normalize_observations": True},
        {"agent": "optimistic"},
    ],
)
def test_learning_sees_the_policy_that_acted(settings):
    """The log-probabilities are recorded in acting, and computed again from the rollout."""
    learner = learner_for(cartpole, learning_rate=0, **TINY, **settings)
    learner._state.weights.params.actor[-1]["kernel"] *= 300  # So that every input counts.
    learner._keep(learner._state)
    Loop(cartpole, 4).run(learner, 16 * 4)
    assert learner.metrics["entropy"].max() < 0.6 and learner.metrics["episodes"].sum() > 8
    assert learner.metrics["approx_kl"].max() < 1e-7


@pytest.mark.slow
def test_a_memory_recalls_a_sign_and_a_mask_holds():
    """Two-step episodes pay for naming the first step's sign. Action 2 pays more, but is barred."""
    observed = spaces.Dict(sign=spaces.Discrete(3, start=-1))
    settings = {"agent": "ppo", "memory": "gru", "action_mask": True, "steps": 256 * 20, **SMALL}
    learner, rng = ecppo.Learner(observed, spaces.Discrete(3), **settings), np.random.default_rng(0)
    blank, mask, no = {"sign": np.zeros(16, int)}, np.tile([1, 1, 0], (16, 1)), np.zeros(16, bool)
    for _ in range(8 * 20):
        signs = rng.choice([-1, 1], 16)
        assert learner.act({"sign": signs}, mask=mask).max() < 2
        learner.observe(np.zeros(16), no, no, blank)
        metrics = learner.observe(signs * (2 * learner.act(blank, mask=mask) - 1), ~no, no, blank)
    assert metrics["episode_return"] > 0.9 and metrics["episodes"] == 128


@pytest.mark.slow
@pytest.mark.parametrize("between_act_and_observe", [False, True])
def test_a_saved_learner_goes_on_to_the_same_bits(between_act_and_observe, tmp_path):
    settings = {"memory": "gru", "memory_size": 4, "normalize_observations": True, "steps": 256}
    first, loop = (
        learner_for(cartpole, intrinsic_reward="rnd:Rnd", **TINY, **settings),
        Loop(cartpole, 4),
    )
    loop.run(first, 21)
    actions = first.act(np.array(loop.seen)) if between_act_and_observe else None
    first.save(tmp_path / "learner.npz")
    second, twin = ecppo.Learner.load(tmp_path / "learner.npz"), copy.deepcopy(loop)
    for learner, own in ((first, loop), (second, twin)):
        if between_act_and_observe:
            own.finish(learner, actions)
        own.run(learner, 30)
    np.testing.assert_equal(contents(second), contents(first))
    assert len(second.metrics["intrinsic/novelty"]) == 3


@pytest.fixture(scope="module")
def shared():
    return ecppo.Learner(BOX, TWO, agent="ppo", steps=64 * 1000, **TINY)


@pytest.fixture
def learner(shared):
    """One step into a rollout."""
    shared.restart()
    shared.act(SEEN)
    shared.observe(ONES, NO, NO, SEEN)
    return shared


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            {"observations": np.zeros(2)},
            r"observations must have shape \[4, 2\] for num_envs=4, not \[2\]",
        ),
        ({"observations": [[0, 0], [0], [0], [0]]}, "must be laid out as"),
        ({"observations": {"a": SEEN}}, "must be laid out as"),
        (
            {"observations": SEEN + np.c_[[0, 0, np.nan, 0]]},
            "finite in float32, but env 2 has nan",
        ),
        ({"observations": SEEN + 1e300}, "env 0 has inf"),
        ({"observations": SEEN, "mask": np.ones((4, 2))}, "takes no mask"),
    ],
)
def test_a_bad_call_of_act_changes_nothing(learner, arguments, message):
    before = contents(learner)
    with pytest.raises(ecppo.UsageError, match=message):
        learner.act(**arguments)
    np.testing.assert_equal(contents(learner), before)


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (0, ONES[:, None], r"rewards must have shape \[4\]"),
        (0, [0, np.nan, 0, 0], "rewards must be finite in float32, but env 1 has nan"),
        (0, ["1"] * 4, "rewards must be numbers"),
        (1, [0, 0, 0.5, 0], "terminated must be true or false, but env 2 has 0.5"),
        (2, False, r"truncated must have shape \[4\]"),
        (3, None, "final_observations must be laid out"),
        (3, np.array([None] * 4), "with a row for every environment"),
    ],
)
def test_a_bad_call_of_observe_changes_nothing(learner, place, value, message):
    learner.act(SEEN)
    before, arguments = contents(learner), [ONES, NO, NO, SEEN]
    with pytest.raises(ecppo.UsageError, match=message):
        learner.observe(*arguments[:place], value, *arguments[place + 1 :])
    np.testing.assert_equal(contents(learner), before)
    assert learner.observe(*arguments) is None and learner.steps_done % 64 == 8


def test_calls_out_of_order(learner):
    with pytest.raises(ecppo.UsageError, match="call act first"):
        learner.observe(ONES, NO, NO, SEEN)
    learner.act(SEEN)
    with pytest.raises(ecppo.UsageError, match="twice in a row"):
        learner.act(SEEN)
    learner.restart()
    assert learner.act(SEEN).shape == (4,) and learner.steps_done % 64 == 0


def test_final_observations_that_are_not_the_next_ones_are_pointed_out(learner):
    with pytest.warns(UserWarning, match="other observations than observe's final_observations"):
        learner.act(SEEN + 1)


def test_an_update_that_diverges_is_not_kept(learner):
    before = to_arrays(learner._state)
    with pytest.raises(ecppo.UsageError, match="NaN or an infinity, and was not kept"):
        for _ in range(15):
            learner.act(SEEN)
            learner.observe(3e38 * ONES, NO, NO, SEEN)
    np.testing.assert_equal(to_arrays(learner._state), before)


def test_files_that_are_not_a_learners(learner, tmp_path):
    policy, path = tmp_path / "policy.npz", tmp_path / "learner.npz"
    learner.policy().save(policy)
    with pytest.raises(ecppo.UsageError, match="exists and is not a learner's file"):
        learner.save(policy)
    with pytest.raises(ecppo.UsageError, match="cannot write"):
        learner.save(tmp_path / "absent" / "learner.npz")
    learner.save(path)
    with pytest.raises(ecppo.UsageError, match="can only grow"):
        ecppo.Learner.load(path, steps=64)
    path.write_bytes(path.read_bytes()[:-40])
    for file, message in (
        (path, "damaged"),
        (policy, "not a file that"),
        (tmp_path / "no", "cannot read"),
    ):
        with pytest.raises(ecppo.UsageError, match=message):
            ecppo.Learner.load(file)


@pytest.mark.parametrize(
    ("observed", "settings", "message"),
    [
        ((2,), {}, "observation_space must be a gymnasium.spaces.Space"),
        (spaces.Text(3), {}, "Text is not supported"),
        (BOX, {"seeds": 2}, "no use for seeds"),
        (BOX, {"curriculum": dict}, "no use for curriculum"),
        (BOX, {"agent": "hill_climber:HillClimber"}, "an update of its own"),
    ],
)
def test_what_a_learner_cannot_be_made_with(observed, settings, message):
    with pytest.raises(ecppo.UsageError, match=message):
        ecppo.Learner(observed, TWO, **tiny(**settings))


@pytest.mark.slow
def test_a_warm_start_a_spent_budget_and_a_value_outside_a_discrete_space(tmp_path):
    settings = {"agent": "ppo", "steps": 64, **TINY}
    first = ecppo.Learner(spaces.Discrete(3), spaces.Box(100, 400, (1,)), **settings)
    with pytest.raises(ecppo.UsageError, match="in the discrete space, but env 1 has 3"):
        first.act([0, 3, 0, 0])
    with pytest.warns(UserWarning, match="budget of 64 steps is spent"):
        for _ in range(32):
            actions = first.act([0, 1, 2, 2])
            assert ((actions >= 100) & (actions <= 400)).all()
            first.observe(actions[:, 0], ~NO, NO, [0, 0, 0, 0])
    assert first.policy()._weights.observation_moments.weight == pytest.approx(64 + 4, abs=0.01)
    first.policy().save(tmp_path / "policy.npz")
    warm = ecppo.Learner(
        spaces.Discrete(3), spaces.Box(100, 400, (1,)), init=tmp_path / "policy.npz", **settings
    )
    assert warm.policy().act(1) == first.policy().act(1) > 251
    first.save(tmp_path / "learner.npz")
    assert ecppo.Learner.load(tmp_path / "learner.npz", steps=640).config.updates == 10
