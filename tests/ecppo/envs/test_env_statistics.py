"""Wrappers whose running statistics no policy would carry."""

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from env_probes import Walk, opened
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from probes import Counter, random_policy

import ecppo


class Centred(gymnasium.ObservationWrapper):
    mean = 0.0

    def observation(self, observation):
        self.mean = 0.9 * self.mean + 0.1 * observation
        return observation - self.mean


class Peak(gymnasium.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.total = np.ones(2)

    def step(self, action):
        observation, *rest = super().step(action)
        self.total += abs(observation)
        return observation / self.total, *rest


class CentredInEachEpisode(Centred):
    def reset(self, **arguments):
        self.mean = 0.0
        return super().reset(**arguments)


class Jittered(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.noise = np.random.default_rng(0)

    def observation(self, observation):
        return observation + self.noise.normal(size=2)


def normalised():
    return wrappers.NormalizeObservation(Walk())


def frozen():
    env = normalised()
    env.update_running_mean = False
    return env


@pytest.mark.parametrize(
    ("source", "name", "kind"),
    [
        (normalised, "NormalizeObservation", "observations"),
        (wrappers.TimeLimit(normalised(), 9), "NormalizeObservation", "observations"),
        (lambda: SyncVectorEnv([normalised]), "NormalizeObservation", "observations"),
        (
            lambda: wrappers.vector.NormalizeObservation(SyncVectorEnv([Walk])),
            "NormalizeObservation",
            "observations",
        ),
        (lambda: wrappers.NormalizeReward(Walk()), "NormalizeReward", "rewards"),
        (
            lambda: wrappers.vector.NormalizeReward(SyncVectorEnv([Walk])),
            "NormalizeReward",
            "rewards",
        ),
        (lambda: Centred(Walk()), "Centred", "observations"),
        (lambda: Peak(Walk()), "Peak", "observations"),
    ],
)
@pytest.mark.parametrize("seeds", [1, 2])
@pytest.mark.filterwarnings("error")
def test_training_refuses_running_statistics(source, name, kind, seeds, tmp_path):
    with pytest.raises(ecppo.UsageError, match=f"{name} keeps running.*normalize_{kind}=True"):
        ecppo.train(source, num_envs=1, seeds=seeds, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_check_env_names_both_normalisers():
    with pytest.raises(ecppo.UsageError, match="rewards=True and normalize_observations=True"):
        ecppo.check_env(wrappers.NormalizeReward(normalised()))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_normaliser_in_another_process_is_found():
    with opened(lambda: AsyncVectorEnv([normalised], context="fork")) as env:
        assert "NormalizeObservation keeps" in env.unsaved_state


@pytest.mark.parametrize(
    "make",
    [
        frozen,
        lambda: CentredInEachEpisode(Walk()),
        lambda: Jittered(Walk()),
        lambda: wrappers.FrameStackObservation(Walk(), 3),
        lambda: wrappers.DelayObservation(Walk(), 2),
        lambda: wrappers.TimeAwareObservation(wrappers.TimeLimit(Walk(), 9)),
        lambda: wrappers.RecordEpisodeStatistics(Walk(), stats_key="totals"),
    ],
)
def test_wrappers_that_carry_no_observation_across_episodes_are_allowed(make):
    with opened(make) as env:
        assert env.unsaved_state is None


class Standardised(Counter):
    """It keeps a share `kept` of its mean at an episode's end, and moves the mean at `rate`."""

    def __init__(self, kept=1.0, rate=0.1):
        self.kept, self.rate = kept, rate

    def reset(self, key, params):
        observation, time = super().reset(key, params)
        return observation, {"time": time, "mean": jnp.zeros(1), "var": jnp.ones(1)}

    def step(self, key, state, action, params):
        observation, time, reward, done, *rest = super().step(key, state["time"], action, params)
        mean = state["mean"] + self.rate * (observation - state["mean"])
        mean *= jnp.where(done, self.kept, 1)
        return observation - mean, state | {"time": time, "mean": mean}, reward, done, *rest


@pytest.mark.parametrize("start", [ecppo.train, ecppo.make, ecppo.check_env])
def test_running_statistics_in_a_jax_state_are_refused(start):
    with pytest.raises(ecppo.UsageError, match=r"state\['mean'\].*normalize_observations=True"):
        start(Standardised)


@pytest.mark.parametrize("env", [Standardised(kept=0.0), Standardised(rate=0.0)])
def test_those_of_one_episode_and_fixed_ones_are_allowed(env):
    with opened(env) as made:
        assert made.unsaved_state is None


def test_a_policy_can_still_be_evaluated_there_with_a_warning():
    policy = random_policy(normalised().observation_space, Walk.action_space)
    with pytest.warns(UserWarning, match="may mislead: the wrapper NormalizeObservation"):
        assert len(ecppo.evaluate(policy, normalised, episodes=2).returns) == 2
