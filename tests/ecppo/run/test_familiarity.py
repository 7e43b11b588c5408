"""What a policy says of itself: how likely its actions are, and how familiar a state is."""

import itertools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from probes import TINY, Counter, random_policy, trajectory_of
from scipy import stats

import ecppo
from ecppo.cli import main
from ecppo.core.familiarity import Familiarity
from ecppo.kernels.rows import Batch
from ecppo.learning.late_states import LateStates

KEY = jax.random.key(0)
BOX, SEEN = spaces.Box(-1, 1, (2,)), np.float32([0.3, -0.2])

pytestmark = pytest.mark.filterwarnings("ignore:.*(no reward signal|φ sat)")


@pytest.mark.parametrize(
    ("space", "actions", "mask"),
    [
        (spaces.Discrete(3, start=5), [5, 6, 7], [1, 0, 1]),
        (
            spaces.MultiDiscrete([2, 3], start=[1, -1]),
            list(itertools.product([1, 2], [-1, 0, 1])),
            None,
        ),
    ],
)
def test_the_probabilities_of_choices_are_their_frequencies(space, actions, mask):
    policy, actions = random_policy(BOX, space, action_mask=mask is not None), np.array(actions)
    drawn = policy.act(np.tile(SEEN, (40_000, 1)), KEY, mask=mask).reshape(40_000, 1, -1)
    frequencies = (drawn == actions.reshape(len(actions), -1)).all(axis=-1).mean(axis=0)
    probabilities = np.exp(policy.log_prob(SEEN, actions, mask=mask))
    np.testing.assert_allclose(probabilities, frequencies, atol=0.01)
    assert ((probabilities == 0) == (frequencies == 0)).all()
    assert np.isneginf(policy.log_prob(SEEN, [actions[-1] + 1, actions[0] + 0.5], mask=mask)).all()
    with pytest.raises(ecppo.UsageError, match="action must be numbers of shape"):
        policy.log_prob([SEEN] * 2, [actions[0]] * 3, mask=mask)


def test_a_bounded_actions_density_and_the_mass_at_its_bounds():
    policy = random_policy(BOX, spaces.Box(100, 400, (1,), np.float64), hidden=())
    params = policy._weights.params
    mean = (SEEN @ params.actor[0]["kernel"][0] + params.actor[0]["bias"][0]).item()
    normal = stats.norm(250 + 150 * mean, 150 * np.exp(params.distribution["log_std"].item()))
    actual = policy.log_prob(SEEN, np.c_[[99, 100, 180, 399, 400, 401]])
    expected = [-np.inf, normal.logcdf(100), *normal.logpdf([180, 399]), normal.logsf(400), -np.inf]
    np.testing.assert_allclose(actual, expected, rtol=1e-4)
    tight = random_policy(BOX, spaces.Box(-0.1, 0.1, (2,), np.float64), hidden=())
    drawn = np.concatenate([tight.act(np.tile(SEEN, (200, 1)), KEY), [[0.1, -0.1]]])
    assert np.isfinite(tight.log_prob(SEEN, drawn)).all()


def test_log_prob_needs_the_memory_and_follows_it():
    policy = random_policy(BOX, spaces.Discrete(3), memory="gru", memory_size=4)
    with pytest.raises(ecppo.UsageError, match="memory must be"):
        policy.log_prob(SEEN, 0)
    _, later = policy.step(SEEN, first := policy.initial_memory())
    before, after = (np.exp(policy.log_prob(SEEN, np.arange(3), m)) for m in (first, later))
    assert after.argmax() == policy.step(SEEN, later)[0] and abs(before - after).max() > 1e-3


@pytest.mark.parametrize("with_idle", [False, True])
def test_late_states_span_the_last_tenth_and_every_phase_of_a_rollout(with_idle):
    time, copy = np.meshgrid(np.arange(128.0), np.arange(64.0), indexing="ij")
    idle = jnp.asarray(time % 2 == 0) if with_idle else None

    def add(update, late):
        seen = Batch.of(jnp.stack([update + 0 * time, time, copy], axis=-1))
        return late.add(
            time.size, idle, trajectory_of(observations=seen, rewards=time).raw_inputs, update
        )

    empty = LateStates.start(jnp.zeros((1, 3)), None)
    assert add(jnp.int32(0), empty).filled == pytest.approx(256 if with_idle else 512, abs=3)
    updates, times, copies = np.int32(jax.lax.fori_loop(0, 300, add, empty).observations.T)
    assert updates.max() == 299 and 300 - updates.min() == pytest.approx(
        55 if with_idle else 29, abs=3
    )
    assert set(times) == set(range(with_idle, 128, 1 + with_idle)) and len(set(copies)) == 64


class Cloud(Counter):
    """One-step episodes at a normal point, far from 0 so that standardising counts."""

    def reset(self, key, params):
        return 50 + 10 * jax.random.normal(key, (2,)), jnp.int32(0)

    def step(self, key, state, action, params):
        point, _ = self.reset(key, params)
        return point, state, 1.0, True, False, {"final_observation": point}


POINTS = np.float32(np.random.default_rng(0).normal(50, 10, (20_000, 2)))


@pytest.fixture(scope="module", params=["ensemble", "laplace", "ppo"])
def run(request, tmp_path_factory):
    out, sizes = (
        tmp_path_factory.mktemp("run"),
        {"rollout_steps": 24, "hidden": (32,), "steps": 1536 * 12},
    )
    settings = {"normalize_observations": True, "eval_every": 12, "progress": False, **sizes}
    return ecppo.train(Cloud, agent=request.param, out=out, **settings)


@pytest.mark.slow
def test_familiarity_is_uniform_on_new_familiar_states_and_0_far_away(run):
    policy = run.policy()
    familiarity = np.asarray(policy.familiarity(POINTS))
    assert 0.005 < np.mean(familiarity < 0.01) < 0.02
    assert stats.kstest(familiarity, "uniform").statistic < 0.04
    assert np.mean(policy.familiarity(30 * (POINTS - 50)) < 0.01) > 0.95
    assert policy.familiarity([np.nan, 0.0]) == 0


@pytest.mark.slow
def test_familiarity_goes_wherever_the_policy_goes(run, tmp_path):
    points, file, model = POINTS[:200], tmp_path / "policy.npz", tmp_path / "policy.onnx"
    expected = run.policy().familiarity(points)
    run.policy().save(file)
    with np.load(file) as stored:
        assert not any("late_states" in name for name in stored)  # It shows no data of training's.
    loaded = [ecppo.load(file), ecppo.load(run.folder), ecppo.load(run.folder, best=True)]
    for policy in (*loaded, pickle.loads(pickle.dumps(run.policy()))):
        np.testing.assert_array_equal(policy.familiarity(points), expected)
    fresh = run.policy()  # First used inside a trace, and then outside it.
    np.testing.assert_allclose(jax.jit(jax.vmap(fresh.familiarity))(points), expected, atol=2e-3)
    np.testing.assert_array_equal(fresh.familiarity(points), expected)

    assert main(["export", str(run.folder), "--out", str(model), "--with-value"]) == 0
    session = onnxruntime.InferenceSession(model)
    assert [output.name for output in session.get_outputs()] == [
        "action",
        "value",
        "uncertainty",
        "familiarity",
    ]
    _, *values, familiarity = session.run(None, {"observation": points})
    np.testing.assert_allclose(values, fresh.value(points), rtol=1e-3, atol=1e-6)
    np.testing.assert_allclose(familiarity, expected, atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [{}, {"memory": "gru", "memory_size": 4, "normalize_observations": False}]
)
def test_a_state_that_repeats_ranks_with_all_its_copies(settings):
    """Counter has three states, so the least familiar has a share of a third.

    A memory is the same in each episode only while no statistics move.
    """
    agent = ecppo.make(Counter, **TINY | {"rollout_steps": 24}, **settings)

    @jax.jit
    def shares(state):
        policy, found = agent.policy(state, prior_scale=state.update * 0.5), []
        memory = policy.initial_memory()
        for time in ([0.0], [1.0], [2.0]):
            found.append(policy.familiarity(time, memory))
            _, memory = policy.step(time, memory)
        return jnp.sort(jnp.array(found))

    state = agent.init(KEY)
    with pytest.raises(ecppo.UsageError, match="holds none of training's states"):
        agent.policy(state).familiarity([0.0])
    for _ in range(4):
        state, _ = agent.update(state, learning_rate=0)
    np.testing.assert_allclose(shares(state), [1 / 3, 2 / 3, 1], atol=0.06)


def test_without_a_spread_it_is_the_tail_of_the_chi_square_law():
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(5, 5)) * [1e-3, 1, 1, 1, 1e3]
    late, new = rng.normal(size=(2048, 5)), 1.5 * rng.normal(size=(500, 5))
    familiarity = Familiarity.fit(late @ mixing, np.zeros((2048, 1)), 2048)
    actual = familiarity(jnp.float32(new @ mixing), jnp.zeros((500, 1)))
    np.testing.assert_allclose(actual, stats.chi2(5).sf((new**2).sum(axis=1)), atol=0.06)


def test_a_spread_flags_a_state_that_no_distance_does():
    rng = np.random.default_rng(0)
    familiarity = Familiarity.fit(rng.normal(size=(512, 2)), rng.normal(size=(512, 5)), 512)
    usual, wide = familiarity(jnp.zeros((2, 2)), jnp.array([[1.0], [5.0]]) * jnp.linspace(-1, 1, 5))
    assert usual > 0.5 and wide == 0


@pytest.mark.parametrize(("size", "features"), [(2048, 400), (256, 3000)])
def test_wide_inputs_keep_their_false_alarms_rare(size, features):
    rng = np.random.default_rng(0)
    chances = rng.beta(0.2, 3, features)
    late, new = (np.float32(rng.random((count, features)) < chances) for count in (size, 4000))
    familiarity, draws = Familiarity.fit(late, np.zeros((size, 1)), size), jnp.zeros((4000, 1))
    assert np.mean(familiarity(new, draws) < 0.01) < 0.02
    assert np.mean(familiarity(np.roll(new, 1, axis=1), draws) < 0.01) > 0.99


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ensemble", "ppo", "pqn"])
def test_far_states_are_flagged_behind_layer_norm(agent, tmp_path):
    pure = ecppo.make("Breakout-MinAtar", agent=agent, steps=1e5, hidden=(32,), epochs=1)
    state, seen = pure.init(KEY), []
    for _ in range(12):
        state, _ = pure.update(state)
        seen.append(state.observations.reshape(-1, 10, 10, 4))
    policy, seen = pure.policy(state), np.concatenate(seen[-5:])
    assert policy.config.layer_norm
    policy.save(tmp_path / "policy.onnx", with_value=True)
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    for factor, least, most in ((1, 0, 0.04), (255, 0.99, 1)):
        familiarity = policy.familiarity(factor * seen)
        assert least <= np.mean(familiarity < 0.01) <= most
        inputs = {"observation": factor * seen.reshape(len(seen), -1)}
        np.testing.assert_allclose(session.run(["familiarity"], inputs)[0], familiarity, atol=0.01)


def test_the_values_of_a_critic_of_ones_own_are_not_exported(tmp_path):
    policy = random_policy(BOX, spaces.Discrete(2), critic="own_critic:LaggingCritic")
    with pytest.raises(ecppo.UsageError, match=r"LaggingCritic cannot be exported.*with_value"):
        policy.save(tmp_path / "policy.onnx", with_value=True)
    assert not list(tmp_path.iterdir())
