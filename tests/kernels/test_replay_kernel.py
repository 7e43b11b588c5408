"""All gradient steps of an update on the kernel, against the agents' own plain JAX."""

import jax
import numpy as np
import pytest
from gymnasium import spaces

from ecppo.agents.building import training_agent
from ecppo.agents.configuration import make_config
from ecppo.config.parts import Parts
from ecppo.core.arrays import to_arrays
from ecppo.core.spaces import Spaces
from ecppo.envs.base import StandIn
from ecppo.kernels.backend import threads_per_call
from ecppo.learning.transitions import Transitions

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("kernels_on_the_cpu")]
T, N = 24, 5
# At their defaults, an error in these would be within the tolerance.
LARGE_TERMS = {"weight_decay": 20, "initial_temperature": 0.5, "target_pessimism": 2}
CASES = {
    "sac": (
        "sac",
        spaces.Box(-9, 9, (5,)),
        {"hidden": (24, 17), "minibatch_size": 50} | LARGE_TERMS,
    ),
    "sac in blocks": (
        "sac",
        spaces.Discrete(70),
        {"hidden": (16,), "minibatch_size": 401, "layer_norm": False, "activation": "tanh"},
    ),
    "dqn with masks": ("dqn", spaces.Box(-9, 9, (5,)), {"hidden": (24, 17), "action_mask": True}),
    "dqn on sparse bytes": ("dqn", spaces.Discrete(70), {"minibatch_size": 200, "explorers": 0}),
    "dqn with idle inputs": ("dqn", spaces.Discrete(70), {"minibatch_size": 9, "hidden": (16,)}),
}


def rollout(described, rng):
    seen = rng.normal(2, 3, (2, T, N, described.features))
    if described.categories:
        seen = seen == seen.max(axis=-1, keepdims=True)
    masks = rng.random((2, T, N, 3)) < [1, 0.5, 0.5] if described.masked else (None, None)
    actions = (
        np.float32(rng.uniform(-1, 2, (T, N, 3)))
        if described.actions.shape
        else rng.integers(3, size=(T, N), dtype="i4")
    )
    ends, (now, following) = rng.random((2, T, N)) < 0.1, np.float32(seen)
    rewards = np.float32(rng.normal(size=(T, N)))
    return Transitions(now, masks[0], actions, rewards, *ends, following, masks[1], None, None)


@pytest.mark.parametrize("case", CASES)
def test_the_kernel_equals_the_loop_on_any_number_of_threads(case):
    name, observations, settings = CASES[case]
    actions = spaces.Box(-1, 2, (3,)) if name == "sac" else spaces.Discrete(3)
    described = Spaces.describe(
        observations.sample(), observations, actions, masked=settings.get("action_mask", False)
    )
    settings = settings | {"env": "object:", "agent": name, "num_envs": N, "rollout_steps": T}
    settings |= {"replay_ratio": 0.05, "buffer_size": 200, "random_steps": 0, "polyak": 0.2}
    steps, env = rollout(described, np.random.default_rng(0)), StandIn(described)

    def updating(backend):
        agent = training_agent(
            make_config(settings | {"backend": backend}, described), Parts(), env
        )
        assert agent.plan.native("update") == (backend == "native")
        return agent, jax.jit(lambda state: agent.learn(state, steps, 10.0))

    (agent, plain), (_, native) = updating("reference"), updating("native")
    first = plain(jax.jit(lambda key: agent.init(env, key))(jax.random.key(0)))[0]
    wanted = to_arrays(plain(first))
    with threads_per_call(1):
        alone = to_arrays(native(first))
    np.testing.assert_equal(to_arrays(native(first)), alone)
    for path, array in wanted.items():
        scale = np.abs(np.float64(array)).max()
        np.testing.assert_allclose(alone[path], array, atol=2e-4 * scale, rtol=0, err_msg=path)
