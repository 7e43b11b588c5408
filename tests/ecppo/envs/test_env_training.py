"""Whole runs on each kind of environment and action."""

import gymnasium
import jax
import numpy as np
import pytest
from env_probes import Walk
from gymnasium import spaces
from probes import TINY, TINY_BATCH, Counter, assert_same_bits

import ecppo

pytestmark = pytest.mark.slow
BRIEF = {"steps": 4 * TINY_BATCH, "chunk_updates": 1, "progress": False, **TINY}


def half_way(result):
    return result.updates_done == 2


class OneStep(Counter):
    def __init__(self, space, reward):
        self.space, self.pay = space, reward

    def action_space(self, params):
        return self.space

    def step(self, key, state, action, params):
        observation = self.reset(key, params)[0]
        return observation, state, self.pay(action), True, False, {"final_observation": observation}


@pytest.mark.parametrize("target", [250, 340])
def test_actions_far_from_zero_are_learned(target):
    env = OneStep(spaces.Box(100, 400, (1,)), lambda action: -((action[0] - target) ** 2))
    policy = ecppo.train(env, steps=100_000, progress=False).policy()
    assert abs(policy.act([0.0])[0] - target) < 10


def test_an_action_without_effect_stays_finite():
    env = OneStep(spaces.Box(-1, 1, (2,)), lambda action: -((action[0] - 0.5) ** 2))
    sizes = {"num_envs": 16, "rollout_steps": 16, "steps": 256 * 10_000}
    # A constant entropy bonus is what widens such an action.
    result = ecppo.train(env, agent="ppo", recipe="none", progress=False, **sizes)
    assert not result.failures and np.isfinite(result.metrics["entropy"]).all()
    assert result.recent_return() > -0.01


class Dials(gymnasium.Env):
    """It pays each dial's place, but the highest place of the second is barred."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.MultiDiscrete([2, 3], start=[-1, 5])

    def action_masks(self):
        return np.array([1, 1, 1, 1, 0])

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        assert self.action_space.contains(action) and action[1] != 7
        return 0, float(action.sum()), True, False, {}


def test_masked_choices_are_learned_and_evaluated():
    settings = BRIEF | {"steps": 40 * TINY_BATCH, "learning_rate": 0.02}
    result = ecppo.train(Dials, agent="laplace", action_mask=True, **settings)
    assert result.metrics["entropy"][0, 0] == pytest.approx(np.log(4), abs=0.05)
    assert result.policy().act(0, mask=Dials().action_masks()).tolist() == [0, 6]
    assert ecppo.evaluate(result.policy(), episodes=8, greedy=True).mean == 6


def test_a_policy_acts_within_float64_bounds():
    class Narrow(Walk):
        action_space = spaces.Box(-0.1, 0.1, (2,), np.float64)

        def step(self, action):
            return super().step(0)

    policy = ecppo.train(Narrow, agent="ppo", **BRIEF).policy()
    actions = policy.act(np.zeros((100, 2)), jax.random.key(0))
    assert all(map(Narrow.action_space.contains, actions)) and np.abs(actions).max() > 0.0999


def test_idle_steps_are_not_counted_and_a_users_vector_is_evaluated_and_resumed(tmp_path):
    class Slow(Walk):
        def step(self, action):
            return super().step(0)

    vector = gymnasium.vector.VectorWrapper(gymnasium.vector.SyncVectorEnv([Slow] * 4))
    settings = BRIEF | {"eval_every": 1, "eval_episodes": 5, "log_info": ["time"]}
    del settings["num_envs"]
    ecppo.train(vector, agent="ppo", out=tmp_path, callback=half_way, **settings)
    with pytest.warns(UserWarning, match="fresh episodes"):
        result = ecppo.resume(tmp_path, env=vector, progress=False)
    # An episode is three steps and an idle one, and pays 1 + 2 + 3.
    assert result.metrics["episodes"].tolist() == [[16] * 4]
    assert result.metrics["episode_return"].tolist() == [[6] * 4]
    assert result.metrics["info/time"].tolist() == [[2] * 4]
    assert [scores.tolist() for scores in result.evaluations.values()] == [[6]] * 4
    assert ecppo.evaluate(result.policy(), episodes=3).mean == 6 and not vector.closed


def test_envpool_runs_in_a_study(tmp_path):
    name = "envpool:CartPole-v1"
    plan = {"envs": [name], "agents": ["ensemble"], "seeds": 2, "steps": 4 * TINY_BATCH, **TINY}
    assert not ecppo.run_study(plan | {"hidden": [8]}, tmp_path, workers=1, progress=False)
    assert len(list(tmp_path.glob("curves/*/*.npz"))) == 1


def test_a_suite_resumes_exactly(tmp_path):
    settings = BRIEF | {"env": "jumanji:Snake-v1", "env_args": {"num_rows": 3, "num_cols": 3}}
    ecppo.train(out=tmp_path / "whole", **settings)
    ecppo.train(out=tmp_path / "broken", callback=half_way, **settings)
    ecppo.resume(tmp_path / "broken", progress=False)
    assert_same_bits(tmp_path / "whole", tmp_path / "broken")


def test_train_warns_of_global_draws_and_closes_every_copy_after_an_error():
    open_copies = set()

    class Careless(Walk):
        def __init__(self):
            open_copies.add(self)
            self.steps = 0

        def step(self, action):
            self.steps += 1
            return super().step(np.random.randint(3) // (self.steps < 40))  # noqa: NPY002

        def close(self):
            open_copies.remove(self)

    with pytest.raises(ZeroDivisionError), pytest.warns(UserWarning, match="seed does not fix"):
        ecppo.train(Careless, agent="ppo", **BRIEF)
    assert not open_copies
