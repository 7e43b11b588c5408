"""A part of an observation, a mask or an action is treated as the whole would be."""

import json

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pandas
import pytest
from env_probes import Walk, at_random, keys_for, opened, play
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from probes import Counter, random_policy

import ecppo
from ecppo.core.spaces import Spaces
from ecppo.envs.base import EnvOptions
from ecppo.networks.convolutional import Convolutional

CAMERA, SPEED = spaces.Box(0, 255, (6, 6, 3), np.uint8, seed=0), spaces.Box(-1, 1, (2,), seed=0)
TWO = spaces.Discrete(2)


def showing(space, show):
    return type("Showing", (Walk,), {"observation_space": space, "show": show})


@pytest.mark.parametrize(
    "nest",
    [lambda image, _: {"camera": image}, lambda image, speed: {"arm": (image,), "speed": speed}],
    ids=["only", "deep"],
)
def test_an_image_in_a_dict_is_encoded_as_it_is_alone(nest):
    image, speed = CAMERA.sample(), SPEED.sample()

    def encoded(observation, options):
        described = options.describe(observation, None, TWO)
        network = Convolutional(described)
        apply = jax.jit(
            lambda key: network.apply(network.init(key), described.flatten(observation)[None])
        )
        return apply(keys_for(0))[0, :128]

    options = EnvOptions(keep_bytes=True)
    alone, inside = (encoded(seen, options) for seen in (image, nest(image, speed)))
    np.testing.assert_allclose(inside, alone, atol=1e-5)
    assert alone.max() > 0.1


def test_weights_that_were_trained_on_unscaled_parts_keep_them():
    observation = {"camera": CAMERA.sample(), "speed": SPEED.sample()}
    options = EnvOptions(keep_bytes=True)
    stored = options.describe(observation, None, TWO).to_json()
    assert Spaces.from_json(json.loads(json.dumps(stored))).flatten(observation).max() <= 1
    del stored["byte_parts"]  # As format 3 has it.
    old = Spaces.from_json(stored)
    assert old.flatten(observation).max() == observation["camera"].max()
    assert options.continuing(old).describe(observation, None, TWO) == old


def test_onnx_scales_an_image_in_a_tuple_and_names_the_columns_of_twelve_parts(tmp_path):
    space = spaces.Tuple([*[SPEED] * 9, spaces.Discrete(3), CAMERA, SPEED], seed=0)
    policy = random_policy(space, spaces.Box(-np.inf, np.inf, (2,)), True, network="cnn")
    policy.save(tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    columns = json.loads(session.get_modelmeta().custom_metadata_map["observation_columns"])
    assert [column["part"] for column in columns[:5]] == ["/0", "/1", "/10", "/11", "/2"]
    observation, raw = space.sample(), np.full((1, columns[-1]["stop"]), np.nan, "f4")
    for column in columns:
        raw[0, column["start"] : column["stop"]] = np.ravel(observation[int(column["part"][1:])])
    [[action]] = session.run(None, {"observation": raw})
    np.testing.assert_allclose(action, policy.act(observation), rtol=1e-3, atol=1e-4)


GEARS = spaces.Dict(car=spaces.Tuple([SPEED, spaces.Discrete(5)]))
Overshooting = showing(GEARS, lambda self: {"car": (SPEED.low, 6 * (self.time == 1))})


class JaxOvershooting(Counter):
    def observation_space(self, params):
        return GEARS

    def reset(self, key, params):
        return {"car": (jnp.zeros(2), jnp.int32(0))}, jnp.int32(0)

    def step(self, key, time, action, params):
        seen = {"car": (jnp.zeros(2), 6 * (time == 1))}
        return seen, time + 1, 1.0, False, False, {"final_observation": seen}


@pytest.mark.parametrize(
    "source",
    [Overshooting, lambda: SyncVectorEnv([Overshooting] * 2), JaxOvershooting],
    ids=["single", "vector", "jax"],
)
def test_a_discrete_part_outside_its_space_is_named(source):
    with (
        opened(source) as env,
        pytest.raises(ecppo.UsageError, match=r"observation/car/1 is 6, but .* only 0 to 4"),
    ):
        play(env, lambda *_: jnp.zeros(2, int), 3, 2)


def test_one_seed_of_several_that_leaves_its_space_is_noticed():
    with opened(JaxOvershooting) as env:
        step = jax.vmap(env.step, (None, 0, None))
        jax.jit(step)(keys_for(0, 2), jnp.int32([[0, 0], [0, 0]]), jnp.zeros(2, int))
        env.raise_pending()
        jax.jit(step)(keys_for(0, 2), jnp.int32([[0, 0], [0, 1]]), jnp.zeros(2, int))
        with pytest.raises(ecppo.UsageError, match="is 6"):
            env.raise_pending()


@pytest.mark.parametrize("idles", [False, True])
def test_a_counter_may_reach_its_bound_as_its_episode_ends(idles):
    kind = showing(spaces.Discrete(3), lambda self: self.time)
    with opened(
        gymnasium.vector.VectorWrapper(SyncVectorEnv([kind] * 2)) if idles else kind
    ) as env:
        assert play(env, lambda *_: jnp.zeros(2, int), 5, 2)[1].truncated.any()


def test_a_policy_names_an_observation_outside_its_space():
    policy = random_policy(spaces.MultiDiscrete([2, 3], start=[0, -1]), TWO)
    with pytest.raises(ecppo.UsageError, match=r"observation\[1\] is 2, but .* only -1 to 1"):
        policy.act([[1, -1], [0, 2]])


ONLY = np.array([[0, 0, 1, 0], [0, 1, 0, 0]])


@pytest.fixture(scope="module")
def masked_policy():
    return random_policy(SPEED, spaces.MultiDiscrete([4, 4]), action_mask=True)


@pytest.mark.parametrize(
    "form",
    [lambda mask: mask, lambda mask: tuple(np.moveaxis(mask, -2, 0)), np.ndarray.tolist],
    ids=["array", "tuple", "list"],
)
def test_a_policy_takes_each_form_of_a_mask_that_training_takes(masked_policy, form):
    class Masked(Walk):
        action_space = spaces.MultiDiscrete([4, 4])

        def allowed(self):
            return form(ONLY)

        def step(self, action):
            return super().step(action[0])

    with opened(Masked, action_mask=True) as env:
        assert (env.reset(keys_for(0, 1))[2] == ONLY.ravel()).all()
    assert masked_policy.act([0, 0], mask=form(ONLY)).tolist() == [2, 1]
    both = form(np.stack([ONLY, ONLY[::-1]]))
    assert masked_policy.act(np.zeros((2, 2)), mask=both).tolist() == [[2, 1], [1, 2]]
    with pytest.raises(ecppo.UsageError, match="mask must have 8 entries"):
        masked_policy.act([0, 0], mask=form(ONLY[:, :3]))


def test_choices_of_unequal_sizes_have_a_mask_each_also_under_jit():
    policy = random_policy(SPEED, spaces.MultiDiscrete([2, 3]), action_mask=True)
    mask = np.array([0, 1]), np.array([0, 0, 1])
    assert policy.act([0, 0], mask=mask).tolist() == [1, 2]
    assert jax.jit(lambda mask: policy.act([0, 0], mask=mask))(mask).tolist() == [1, 2]


class Mission(gymnasium.Space):
    """As MiniGrid's."""

    def __init__(self):
        super().__init__(dtype=str)

    def sample(self):
        return "go to the door"

    def __eq__(self, other):
        return isinstance(other, Mission)


def test_text_in_a_space_of_a_librarys_own_is_refused_with_its_remedy():
    space = spaces.Dict(image=CAMERA, mission=Mission())
    kind = showing(space, lambda self: space.sample())
    message = r"Mission is not supported \(the part /mission\).*FilterObservation"
    for attempt in (
        lambda: ecppo.check_env(kind),
        lambda: ecppo.check_env(SyncVectorEnv([kind] * 2)),
        lambda: ecppo.Learner(space, TWO),
    ):
        with pytest.raises(ecppo.UsageError, match=message):
            attempt()


@pytest.mark.parametrize(("place", "name"), [(1, "reward"), (2, "terminated")])
@pytest.mark.parametrize("as_vector", [False, True])
def test_a_reward_or_flag_of_the_wrong_shape_is_named(place, name, as_vector):
    class Doubling(gymnasium.vector.VectorWrapper if as_vector else gymnasium.Wrapper):
        def step(self, action):
            result = list(self.env.step(action))
            result[place] = np.stack([result[place]] * 2, axis=-1)
            return tuple(result)

    with (
        pytest.raises(ecppo.UsageError, match=f"{name} must be one number"),
        opened(Doubling(SyncVectorEnv([Walk] * 2) if as_vector else Walk())) as env,
    ):
        play(env, lambda *_: jnp.zeros(2, int), 1, 2)


def test_messages_show_no_raw_spaces_and_no_whole_frame():
    with pytest.raises(
        ecppo.UsageError, match=r"shape \[3\], not \[2\]; actions 0 to 1, not 0 to 2"
    ):
        ecppo.evaluate(random_policy(spaces.Box(0, 1, (3,)), TWO), Walk)
    prices = pandas.DataFrame(np.zeros((500, 4)))
    with pytest.raises(
        ecppo.UsageError, match=r"not \{'prices': <DataFrame of shape \[500, 4\]>\}"
    ):
        ecppo.train(Walk, env_args={"prices": prices})
    with pytest.raises(ecppo.UsageError, match="constructing") as caught:
        ecppo.check_env(Walk, env_args={"prices": list(range(10_000))})
    assert len(str(caught.value)) < 200


def test_an_integer_box_is_a_choice_for_each_entry():
    class Orders(Walk):
        action_space = spaces.Box(np.int8([-1, 3]), np.int8([1, 4]), dtype=np.int8)

        def step(self, action):
            assert self.action_space.contains(action)
            return super().step(0)

    with opened(Orders) as env:
        *_, actions = play(env, at_random(env), 30, 2)
    assert set(map(tuple, actions.reshape(-1, 2))) == {(a, b) for a in (-1, 0, 1) for b in (3, 4)}
    policy = random_policy(Orders.observation_space, Orders.action_space)
    assert Orders.action_space.contains(policy.act([0, 0]))
