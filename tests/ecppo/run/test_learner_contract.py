"""A Learner learns what `train` learns from the same transitions."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from probes import TINY, Counter, HostCounter, tiny

import ecppo
from ecppo.agents.registry import AGENTS
from ecppo.core.arrays import to_arrays

BOX, TWO = spaces.Box(-9, 9, (2,)), spaces.Discrete(2)

pytestmark = pytest.mark.filterwarnings("ignore:.*no reward signal")


class Forced(gymnasium.Env):
    """Each step allows one action, so every agent makes the same transitions in any loop.

    Its episodes end in turn by the task's rule and by a time limit.
    """

    observation_space, action_space = BOX, spaces.Discrete(3)

    def __init__(self):
        self.episode = self.time = 0

    def reset(self, *, seed=None, options=None):
        self.episode, self.time = self.episode + 1, 0
        return self.view(), self.info()

    def step(self, action):
        assert action == self.time % 3
        self.time += 1
        ends = self.episode % 2 == 0 and self.time == 4, self.time == 7
        return self.view(), np.cos(self.time), *ends, self.info()

    def view(self):
        return np.float32([self.time, self.episode % 2])

    def info(self):
        return {"action_mask": np.arange(3) == self.time % 3}


class ForcedLevel(Forced):
    """Its one continuous action has no room between its bounds."""

    action_space = spaces.Box(1, 1, ())

    def step(self, action):
        return super().step(self.time % 3)


@pytest.mark.slow
@pytest.mark.parametrize("agent", AGENTS)
def test_the_same_transitions_give_the_same_values(agent):
    task, is_masked = (ForcedLevel, False) if agent == "sac" else (Forced, True)
    settings = tiny(agent=agent, action_mask=is_masked, steps=64 * 6)
    settings["normalize_observations"] = False  # A Learner counts a last observation before reset.

    def masks_of(infos):
        return [info["action_mask"] for info in infos] if is_masked else None

    envs = [task() for _ in range(4)]
    learner = ecppo.Learner(BOX, task.action_space, **settings)
    seen, infos = map(list, zip(*(env.reset() for env in envs), strict=True))
    for _ in range(16 * 6):
        actions = learner.act(seen, mask=masks_of(infos))
        steps = [env.step(action) for env, action in zip(envs, actions, strict=True)]
        seen, rewards, terminated, truncated, infos = map(list, zip(*steps, strict=True))
        learner.observe(rewards, terminated, truncated, seen, mask=masks_of(infos))
        for n in np.flatnonzero(np.logical_or(terminated, truncated)):
            seen[n], infos[n] = envs[n].reset()

    class FromTheStart(task):
        def reset(self, *, seed=None, options=None):
            self.episode *= self.time > 0  # A reset that only checks the environment is no episode.
            return super().reset()

    result = ecppo.train(FromTheStart, progress=False, **settings)
    assert list(learner.metrics) == list(result.metrics)
    for name in ("episode_return", "episodes", "value_loss"):
        np.testing.assert_allclose(learner.metrics[name], result.metrics[name][0], rtol=1e-3)
    states, masks = (
        [[time, 1] for time in range(7)],
        np.eye(3)[np.arange(7) % 3] if is_masked else None,
    )
    ours, trains = (one.policy().value_draws(states, mask=masks) for one in (learner, result))
    np.testing.assert_allclose(ours, trains, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("time_limit", [None, 6])
def test_q_values_follow_the_next_states_mask(time_limit):
    """Two states alternate, and each allows one action. The reward is 1, so both are worth 10."""
    sizes = {"num_envs": 16, "rollout_steps": 8, "minibatches": 4, "hidden": (32,)}
    learner = ecppo.Learner(
        TWO, TWO, agent="pqn", action_mask=True, gamma=0.9, steps=128 * 300, **sizes
    )
    reports, no = 0, np.zeros(16, bool)
    for time in range(8 * 300):
        states = np.full(16, time % 2)
        learner.act(states, mask=np.eye(2)[states])
        cut_off = no | (time_limit is not None and (time + 1) % time_limit == 0)
        reports += learner.observe(np.ones(16), no, cut_off, 1 - states) is not None
    assert reports == len(learner.metrics["value_loss"]) == 299
    np.testing.assert_allclose(learner.policy().value([0, 1], mask=np.eye(2)).mean, 10, rtol=0.02)


def play(learner, vector, steps):
    seen, _ = vector.reset(seed=0)
    for _ in range(steps):
        seen, *outcome, _ = vector.step(learner.act(np.array(seen)))
        learner.observe(*outcome, seen)


@pytest.mark.slow
@pytest.mark.parametrize("more", [{"agent": "pqn"}, {"agent": "ppo", "memory": "gru"}])
def test_a_vectors_reset_step_is_not_learned_from(more, tmp_path):
    """With a reward of 1 in every real step and only time limits, every value is 1 / (1 - γ)."""
    vector = gymnasium.vector.SyncVectorEnv([lambda: HostCounter(4)] * 16)
    settings = {"num_envs": 16, "rollout_steps": 8, "hidden": (32,), "gamma": 0.5, **more}
    made_for = vector.single_observation_space, vector.single_action_space
    mode = vector.metadata["autoreset_mode"]
    learner = ecppo.Learner(*made_for, autoreset_mode=mode, steps=128 * 100, **settings)
    play(learner, vector, 8 * 100)
    policy = learner.policy()
    memory = policy.initial_memory()
    for time in range(3):
        _, memory = policy.step([time], memory)
    # A reset step's reward of 0 would make the last state worth 1.5.
    assert policy.value([3], memory).mean > 1.8
    assert learner.metrics["episode_return"][-1] == 4
    learner.save(tmp_path / "learner.npz")
    again = ecppo.Learner.load(tmp_path / "learner.npz")
    np.testing.assert_equal(to_arrays(again._stored()), to_arrays(learner._stored()))


def test_a_vector_that_resets_in_the_next_step_is_refused_until_that_is_said():
    vector = gymnasium.make_vec("CartPole-v1", 4, "sync", max_episode_steps=5)
    made_for = vector.single_observation_space, vector.single_action_space
    learner = ecppo.Learner(*made_for, agent="ppo", **TINY)
    with pytest.raises(ecppo.UsageError, match="autoreset_mode='NextStep'"):
        play(learner, vector, 16)
    assert len(learner.metrics["value_loss"]) == 0
    with pytest.raises(ecppo.UsageError, match="autoreset_mode must be one of 'NextStep'"):
        ecppo.Learner(*made_for, autoreset_mode="later")


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ensemble", "pqn"])
def test_without_a_budget_it_follows_a_task_that_changes_after_a_million_steps(agent):
    learner = ecppo.Learner(BOX, TWO, agent=agent, num_envs=256, hidden=(16,))
    rng, ended = np.random.default_rng(0), np.ones(256, bool)
    while learner.steps_done < 1_400_000:
        seen, sign = rng.uniform(-1, 1, (256, 2)), 1 if learner.steps_done < 1_050_000 else -1
        learner.observe(learner.act(seen) == (sign * seen[:, 0] > 0), ended, ~ended, seen)
    assert np.mean(learner.policy().act(seen) == (seen[:, 0] < 0)) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(("budget", "learns"), [({}, True), ({"steps": 1e6}, False)])
def test_make_stops_learning_only_at_a_budget_that_was_given(budget, learns):
    agent = ecppo.make(Counter, agent="ppo", **TINY, **budget)
    late = agent.init(jax.random.key(0))._replace(update=jnp.int32(10**6))
    before, after = (s.weights.params.critic[-1]["bias"] for s in (late, agent.update(late)[0]))
    assert (before != after).any() == learns


def test_a_learner_that_cannot_fit_is_refused_at_once():
    with pytest.raises(ecppo.UsageError, match=r"GB of that is for the observations \(lower num_e"):
        ecppo.Learner(spaces.Box(0, 1, (10**5,)), TWO, num_envs=4096, rollout_steps=2048, steps=1e8)
