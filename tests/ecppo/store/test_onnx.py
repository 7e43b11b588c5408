"""Exported models against onnxruntime."""

import jax
import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium import spaces
from probes import random_policy

IMAGE = spaces.Box(-30, 30, (2, 3))
MIXED = spaces.Dict(
    a=spaces.Discrete(3, start=-1), b=spaces.Box(-1, 1, (2,)), c=spaces.MultiDiscrete([2, 4])
)
BOUNDS = np.float32([[100, -0.1], [-np.inf, 0]]), np.float32([[400, 0.1], [np.inf, np.inf]])


@pytest.mark.parametrize(
    ("observations", "actions", "settings"),
    [
        (IMAGE, spaces.Box(*BOUNDS), {"normalize_observations": True, "activation": "tanh"}),
        (IMAGE, spaces.Box(-1, 2, (3,)), {"scale_actions": False, "activation": "leaky_relu"}),
        (spaces.Discrete(9, start=2), spaces.Discrete(4, start=5), {"action_mask": True}),
        (MIXED, spaces.MultiDiscrete([[2, 5]], start=[[1, -2]]), {}),
        (IMAGE, spaces.MultiBinary(3), {"hidden": ()}),
    ],
)
def test_onnxruntime_gives_the_greedy_actions(observations, actions, settings, tmp_path):
    policy, path = random_policy(observations, actions, **settings), tmp_path / "policy.onnx"
    policy.save(path)
    onnx.checker.check_model(path, full_check=True)
    observations.seed(0)
    batch = jax.tree.map(
        lambda *parts: np.stack(parts), *(observations.sample() for _ in range(50))
    )
    raw = np.hstack([part.reshape(50, -1) for part in jax.tree.leaves(batch)], dtype="f4")
    mask = {"mask": np.arange(4) != np.arange(50)[:, None] % 4} if policy.config.action_mask else {}
    (exported,) = onnxruntime.InferenceSession(path).run(None, {"observation": raw, **mask})
    expected = policy.act(batch, **mask)
    assert exported.shape == expected.shape and len(np.unique(expected, axis=0)) > 1
    np.testing.assert_allclose(exported, expected, rtol=1e-4, atol=1e-4)
