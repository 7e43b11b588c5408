"""The JAX suites, against the real libraries, and pictures of every kind of environment."""

import sys

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from env_probes import Walk, at_random, keys_for, opened, play
from probes import Counter

import ecppo
from ecppo.envs.names import EXTRAS


def starts_of(step):
    return step.observation[step.terminated | step.truncated]


def assert_all_differ(rows):
    assert len(rows) > 3 and len(np.unique(rows, axis=0)) == len(rows)


@pytest.mark.slow
def test_brax_limits_time_and_resets_to_fresh_states():
    args = {"episode_length": 10, "backend": "spring"}
    with opened("brax:inverted_pendulum", args=args) as env:
        _, step, *_ = play(env, lambda *_: jnp.float32([[0], [1]]), 30, 2)
    assert step.truncated[:, 0].tolist() == ([False] * 9 + [True]) * 3
    assert (step.terminated == (np.abs(step.final_observation[..., 1]) > 0.2)).all()
    assert step.terminated[:, 1].any() and not step.terminated[:, 0].any()
    assert_all_differ(starts_of(step))
    assert np.abs(starts_of(step)).max() < 0.02


@pytest.mark.slow
def test_braxs_training_wrappers_are_refused():
    import brax.envs

    with pytest.raises(ecppo.UsageError, match="without AutoResetWrapper"):
        ecppo.check_env(brax.envs.create("fast"))


@pytest.mark.slow
def test_snake_tells_its_time_limit_from_a_crash_in_the_same_step():
    def crash_at_times(key, observations, mask):
        return jnp.where(jnp.arange(16) < 8, at_random(env)(key, observations, mask), 0)

    with opened("jumanji:Snake-v1", args={"time_limit": 3, "num_rows": 5}) as env:
        _, step, seen, actions = play(env, crash_at_times, 30, 16)
    crashed = np.take_along_axis(seen[..., :4], actions[..., None], -1)[..., 0] == 0
    at_limit = step.final_observation[..., -1] == 3
    assert (step.terminated == crashed).all() and not crashed[:, :8].any()
    assert (step.truncated == at_limit & ~crashed).all() and (at_limit & crashed).any()
    assert (step.mask == step.observation[..., :4]).all()
    assert (starts_of(step)[:, -1] == 0).all() and len(np.unique(starts_of(step), axis=0)) > 100


@pytest.mark.slow
def test_a_trapped_snake_is_no_error():
    with opened("jumanji:Snake-v1", args={"num_rows": 1, "num_cols": 4}) as env:
        _, step, *_ = play(env, at_random(env), 40, 8)
    trapped = ~step.observation[..., :4].any(axis=-1)
    assert trapped.any() and step.mask[trapped].all() and step.terminated[1:][trapped[:-1]].all()


@pytest.mark.slow
def test_a_mask_over_combinations_is_kept_whole():
    args = {"time_limit": 50, "num_cols": 5}
    with opened("jumanji:Tetris-v0", args=args) as env:
        *_, seen, actions = play(env, at_random(env), 10, 4)
    masks = seen[..., :20].reshape(40, 4, 5)
    assert not masks.all() and masks[np.arange(40), *actions.reshape(40, 2).T].all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Connector-v3", "RubiksCube-v0", "SearchAndRescue-v0", "TSP-v1"])
def test_jumanjis_other_kinds_of_action_trace(name):
    with opened(f"jumanji:{name}") as env:
        keys = keys_for(0, 2)
        state, observations, mask = jax.eval_shape(env.reset, keys)
        actions = jax.eval_shape(at_random(env), keys[0], observations, mask)
        after, step = jax.eval_shape(env.step, keys, state, actions)
    assert jax.tree.leaves(after) == jax.tree.leaves(state)
    assert step.reward.shape == (2,) and step.observation.shape == (2, env.spaces.features)


@pytest.mark.slow
def test_navix_tells_the_goal_from_its_time_limit():
    with opened("navix:Navix-Empty-Random-5x5-v0", args={"max_steps": 12}) as env:
        _, step, *_ = play(env, lambda key, *_: jax.random.randint(key, (16,), 1, 3), 48, 16)
    assert (step.terminated == (step.reward > 0)).all() and step.terminated.any()
    ages = np.zeros(16)
    for terminated, truncated in zip(step.terminated, step.truncated, strict=True):
        assert (truncated == (ages == 11) & ~terminated).all()
        ages = np.where(terminated | truncated, 0, ages + 1)
    assert step.truncated.any() and len(np.unique(starts_of(step), axis=0)) > 10


@pytest.mark.slow
def test_craftax_tells_death_from_its_time_limit():
    options = {"params": {"max_timesteps": 2}, "log_info": ("score", "Achievements/collect_wood")}
    with opened("craftax:Craftax-Classic-Symbolic-v1", **options) as env:

        def choose(*_):
            return jnp.zeros(4, jnp.int32)

        def reset_with_one_dead(keys, reset=env.reset):
            state, *rest = reset(keys)
            state = state.replace(achievements=state.achievements.at[0, 0].set(True))
            return state.replace(player_health=state.player_health.at[0].set(0)), *rest

        env.reset = reset_with_one_dead
        _, step, *_ = play(env, choose, 2, 4)
    assert step.terminated.tolist() == [[True, False, False, False], [False] * 4]
    assert step.truncated.tolist() == [[False] * 4, [False, True, True, True]]
    # One of the four episodes had collected wood, which is one of 22 achievements.
    means = [np.nanmean(step.scalars[name]) for name in options["log_info"]]
    assert means == pytest.approx([(101 ** (1 / 22) - 1) / 4, 25], rel=1e-4)
    assert_all_differ(starts_of(step))


@pytest.mark.parametrize("library", EXTRAS)
def test_a_missing_extra_gives_its_install_command(library, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ecppo.UsageError, match=rf"pip install 'ecppo\[{library}\]'"):
        ecppo.check_env(f"{library}:any")


@pytest.mark.slow
def test_an_edit_to_a_jax_environment_is_not_hidden_by_its_jit_cache():
    from gymnax.wrappers.purerl import GymnaxWrapper

    inner, _ = gymnax.make("Catch-bsuite")
    for wrap in (lambda env: env, GymnaxWrapper):
        for rows in (10, 4):
            inner.rows = rows
            with opened(wrap(inner)) as env:
                assert env.spaces.shapes == [rows, 5]


def test_a_jax_environment_that_draws_from_numpy_is_noticed():
    class Baked(Counter):
        def reward(self, key, action):
            return np.random.rand()  # noqa: NPY002

    with pytest.warns(UserWarning, match="seed does not fix it"), opened(Baked):
        pass


@pytest.mark.slow
def test_scalars_of_a_jax_environments_info():
    with opened("Catch-bsuite", log_info=("discount",)) as env:
        _, step, *_ = play(env, at_random(env), 9, 1)
    assert step.scalars["discount"].ravel().tolist() == [1] * 8 + [0]
    with pytest.raises(ecppo.UsageError, match="Did you mean discount"):
        opened("Catch-bsuite", log_info=("discont",)).__enter__()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *("gymnasium:CartPole-v1", "envpool:CartPole-v1", "CartPole-v1", "Catch-bsuite"),
        *("Breakout-MinAtar", "jumanji:Snake-v1", "navix:Navix-Empty-Random-5x5-v0"),
    ],
)
def test_pictures_follow_the_first_copy(name):
    with opened(name, render=True) as env:
        start, *_ = play(env, at_random(env), 0, 1)
        before = env.render(start[0])
        after = env.render(play(env, at_random(env), 7, 1, start)[0][0])
    assert before.dtype == np.uint8 and before.shape == after.shape == (*before.shape[:2], 3)
    assert 0 < (before != after).mean() < 0.5


@pytest.mark.parametrize("source", [Walk, Counter])
def test_an_environment_without_a_picture_says_so(source):
    with opened(source, render=True) as env, pytest.raises(ecppo.UsageError, match="cannot render"):
        env.render(play(env, at_random(env), 0, 1)[0][0])
