"""Action spaces, masks, and discrete observations."""

import functools
import itertools
import json
import pickle

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from env_probes import Walk, at_random, keys_for, opened, play
from gymnasium import spaces
from probes import Counter

import ecppo
from ecppo.core.distributions import Categorical, Gaussian, MultiCategorical
from ecppo.core.spaces import Spaces

ACTION_SPACES = [
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([2, 4, 3], start=[5, -2, 0]),
    spaces.MultiDiscrete([[2, 3], [3, 2]], dtype=np.int8),
    spaces.MultiBinary(3),
    spaces.MultiBinary([2, 2]),
    spaces.Box(-0.1, 0.1, (2, 3), np.float64),
    spaces.Box(-0.1, 0.3, (), np.float16),
    spaces.Box(np.float32([100, 0, 2]), np.float32([400, np.inf, 2])),
]


@pytest.mark.parametrize("space", ACTION_SPACES, ids=str)
def test_actions_are_members_of_their_space(space):
    received = []

    class Strict(Walk):
        action_space = space

        def step(self, action):
            received.append(action)
            return self.show(), 0.0, False, False, {}

    with opened(Strict) as env:
        *_, actions = play(env, at_random(env), 30, 2)
    stored = Spaces.from_json(json.loads(json.dumps(env.spaces.to_json())))
    assert stored == env.spaces == pickle.loads(pickle.dumps(env.spaces))
    on_host = [stored.actions.to_host(action) for action in np.concatenate(actions)]
    assert all(space.contains(np.asarray(action)) for action in received + on_host)
    if isinstance(space, spaces.MultiDiscrete):
        assert (np.min(received, 0) == space.start).all()
        assert (np.max(received, 0) == space.start + space.nvec - 1).all()


def test_several_choices_equal_one_choice_among_their_combinations():
    sizes, logits = (2, 4, 3), np.random.default_rng(0).normal(size=9)
    logits[3] = -np.inf
    combinations = np.array(list(itertools.product(*map(range, sizes))))
    joint = scipy.special.log_softmax(logits[combinations + np.array([0, 2, 6])].sum(axis=1))
    outputs = jnp.tile(jnp.float32(logits), (len(combinations), 1))
    distribution = MultiCategorical((3,), sizes, (0, 0, 0))
    log_probs, entropy = jax.jit(distribution.log_prob_and_entropy)({}, outputs, combinations)
    np.testing.assert_allclose(log_probs, joint, rtol=1e-5)
    np.testing.assert_allclose(entropy, scipy.special.entr(np.exp(joint)).sum(), rtol=1e-5)


@pytest.mark.parametrize("distribution", [Categorical(4), MultiCategorical((2,), (1, 3), (0, 0))])
@pytest.mark.parametrize("allowed", [1, 2])
def test_barred_actions_leave_entropy_and_gradients_finite(distribution, allowed):
    several = isinstance(distribution, MultiCategorical)
    outputs = jnp.where(np.arange(4) < allowed + several, 0.0, -np.inf)

    @jax.jit
    def measure(outputs):
        actions = distribution.sample({}, outputs, np.random.default_rng(0).gumbel(size=(200, 4)))
        terms = functools.partial(distribution.log_prob_and_entropy, {}, actions=actions[0])
        return actions, terms(outputs), jax.jacrev(terms)(outputs)

    actions, (log_prob, entropy), gradients = measure(outputs)
    assert actions.max() == allowed - 1 and np.isfinite(gradients).all()
    np.testing.assert_allclose([-log_prob, entropy], np.log(allowed), atol=1e-6)


def test_a_scaled_gaussian_maps_onto_finite_bounds_only():
    huge = float(np.finfo("f4").max)
    bounds = (100.0, 0.0, -huge), (400.0, np.inf, huge)
    scaled, samples = (
        Gaussian((3,), *bounds, True),
        jnp.float32([[0, 3, 3], [-0.5, -1, -1], [2] * 3]),
    )
    assert scaled.to_env(samples).tolist() == [[250, 3, 3], [175, 0, -1], [400, 2, 2]]
    assert Gaussian((3,), *bounds).to_env(samples)[0].tolist() == [100, 3, 3]
    wide = {"log_std": jnp.full(3, 50.0)}
    np.testing.assert_allclose(scaled.project(wide)["log_std"], [np.log(2), 10, 10], rtol=1e-6)
    assert scaled.project({"log_std": -wide["log_std"]})["log_std"].tolist() == [-4, -10, -10]
    assert Gaussian((3,), *bounds).project(wide) is wide


def test_discrete_parts_of_an_observation_are_one_hot():
    pair = spaces.Tuple([spaces.Box(0, 9, (1,)), spaces.MultiDiscrete([2, 3], start=[0, 4])])
    space = spaces.Dict({"b": pair, "a": spaces.Discrete(3, start=1)})
    observation = {"b": (np.float32([7]), np.array([1, 4])), "a": 3}
    new = Spaces.describe(observation, space, spaces.Discrete(2))
    old = Spaces.describe(observation, space, spaces.Discrete(2), one_hot_parts=False)
    assert new.flatten(observation).tolist() == [0, 0, 1, 7, 0, 1, 1, 0, 0] and new.features == 9
    assert new.unflatten(new.flatten(observation))["b"]["1"].tolist() == [0, 1, 1, 0, 0]
    assert old.flatten(observation).tolist() == [3, 7, 1, 4]
    with pytest.raises(ecppo.UsageError, match="one_hot_parts=False"):
        Spaces.describe((0,), spaces.Tuple([spaces.Discrete(10**9)]), spaces.Discrete(2))


class MaskInObservation(Walk):
    observation_space = spaces.Dict(
        {"action_mask": spaces.MultiBinary(3), "place": Walk.observation_space}
    )

    def show(self):
        return {"action_mask": self.allowed().astype("i1"), "place": super().show()}

    def info(self):
        return {}


class MaskByMethod(Walk):
    def info(self):
        return {}

    def action_masks(self):
        return self.allowed().tolist()


class MaskForEachChoice(Walk):
    action_space = spaces.MultiDiscrete([1, 2])

    def step(self, action):
        return super().step(action[1])

    def allowed(self):
        return np.array([1], "i1"), np.int8(np.arange(2) != self.time % 2)


@pytest.mark.parametrize("kind", [MaskInObservation, MaskByMethod, MaskForEachChoice])
@pytest.mark.parametrize("as_vector", [False, True])
def test_masks_come_from_each_source(kind, as_vector):
    def wrapped():
        return gymnasium.Wrapper(kind())

    source = gymnasium.vector.SyncVectorEnv([wrapped] * 2) if as_vector else wrapped
    with opened(source, action_mask=True) as env:
        _, step, *_ = play(env, at_random(env), 7, 2)
    time = step.observation[..., -1:]
    barred = 1 + time % 2 if kind is MaskForEachChoice else time % 3
    assert (step.mask == (np.arange(3) != barred)).all()


class HostDeadEnd(Walk):
    def allowed(self):
        return np.arange(3) < (self.time != 2)


class JaxMasked(Counter):
    def __init__(self, empty_at):
        self.empty_at = empty_at

    def action_masks(self, time, params):
        return (jnp.arange(2) == time % 2) & (time != self.empty_at)


@pytest.mark.parametrize(
    "env", [HostDeadEnd, lambda: gymnasium.vector.SyncVectorEnv([HostDeadEnd] * 2), JaxMasked(2)]
)
def test_a_mask_that_bars_everything_names_its_step(env):
    with pytest.raises(ecppo.UsageError, match="bars every action at step 2 of an episode"):
        ecppo.check_env(env, steps=4, action_mask=True)


def test_an_empty_mask_is_found_under_vmap():
    with opened(JaxMasked(0), action_mask=True) as env:
        jax.jit(jax.vmap(env.reset))(keys_for(0, 2, 3))
        with pytest.raises(ecppo.UsageError, match="at step 0"):
            env.raise_pending()


def test_a_jax_environments_mask_is_that_of_the_next_observation():
    with opened(JaxMasked(-1), action_mask=True) as env:
        *_, actions = play(env, at_random(env), 6, 1)
    assert actions.ravel().tolist() == [0, 1, 0] * 2


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("CartPole-v1", "gives no mask"),
        ("gymnasium:CartPole-v1", "gives no mask"),
        ("Pendulum-v1", "needs discrete actions"),
        (
            type("Short", (Walk,), {"allowed": lambda self: [1, 1]}),
            "has 2 entries, but must have 3",
        ),
    ],
)
def test_a_missing_or_misshapen_mask_is_refused(env, message):
    with pytest.raises(ecppo.UsageError, match=message):
        ecppo.check_env(env, steps=1, action_mask=True)
