"""`init` starts from a policy only where its weights mean what they meant."""

import numpy as np
import pytest
from gymnasium import spaces
from probes import TINY, random_policy

import ecppo

BOX = spaces.Box(-1, 1, (2,))
SEEN = np.float32([[0.3, -0.2], [-0.5, 0.1]])


def learner_from(policy, observations, actions, **settings):
    return ecppo.Learner(observations, actions, init=policy, **TINY | {"hidden": (9, 7)} | settings)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("observations", "actions", "new_observations", "new_actions", "message"),
    [
        (BOX, spaces.Box(-0.5, 0.5, (1,)), BOX, spaces.Box(-2, 2, (1,)), r"-0.5.*not.*-2"),
        (BOX, spaces.Discrete(2), BOX, spaces.Discrete(2, start=1), "0 to 1, not 1 to 2"),
        (spaces.Discrete(2), BOX, spaces.Discrete(2, start=1), BOX, "0 to 1, not 1 to 2"),
    ],
)
def test_changed_spaces_are_refused(observations, actions, new_observations, new_actions, message):
    with pytest.raises(ecppo.UsageError, match=f"does not fit the policy.*{message}"):
        learner_from(random_policy(observations, actions), new_observations, new_actions)


@pytest.mark.slow
def test_a_policy_object_is_a_start_and_unscaled_actions_survive_wider_bounds(tmp_path):
    policy = random_policy(BOX, spaces.Box(-5, 5, (1,)), scale_actions=False)
    learner = learner_from(policy, BOX, spaces.Box(-9, 9, (1,), np.float64))
    np.testing.assert_allclose(learner.policy().act(SEEN), policy.act(SEEN), rtol=1e-6)
    learner.save(tmp_path / "learner.npz")
    del policy, learner
    assert ecppo.Learner.load(tmp_path / "learner.npz").config.init.startswith("object:Policy")


@pytest.mark.slow
def test_train_starts_from_a_policy_object_with_its_own_parts(tmp_path):
    class Mine(ecppo.Ppo):
        pass

    settings = {"steps": 64, "progress": False, **TINY}
    policy = ecppo.train("CartPole-v1", agent=Mine, **settings).policy()
    again = ecppo.train(
        "CartPole-v1", init=policy, learning_rate=0, seed=1, out=tmp_path, **settings
    ).policy()
    assert isinstance(again._agent, Mine)
    np.testing.assert_array_equal(*(p._weights.params.actor[0]["kernel"] for p in (policy, again)))


@pytest.mark.parametrize("name", ["model.zip", "policy.npz", "run"])
def test_a_missing_start_is_called_missing(name, tmp_path):
    with pytest.raises(ecppo.UsageError, match=f"{name} is missing"):
        ecppo.train("CartPole-v1", init=tmp_path / name)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_policy_refuses_an_observation_that_is_not_finite(bad):
    policy = random_policy(BOX, spaces.Discrete(2))
    for method in (policy.act, policy.value, lambda seen: policy.log_prob(seen, 0)):
        with pytest.raises(ecppo.UsageError, match="must be finite"):
            method([[0.0, 0.0], [bad, 0.0]])
