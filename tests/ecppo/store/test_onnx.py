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


CAMERA = spaces.Dict(camera=spaces.Box(0, 1, (2, 17, 20)), gear=spaces.Discrete(3))
PHOTO = spaces.Box(0, 255, (131, 200, 3), np.uint8)


@pytest.mark.filterwarnings("ignore:.*no output familiarity")
@pytest.mark.parametrize(
    ("observations", "settings"),
    [
        (IMAGE, {"memory": "gru", "layer_norm": True, "agent": "ensemble"}),
        pytest.param(
            CAMERA,
            {"network": "cnn", "memory": "gru", "normalize_observations": True, "agent": "laplace"},
            marks=pytest.mark.slow,
        ),
        pytest.param(PHOTO, {"network": "cnn", "layer_norm": True}, marks=pytest.mark.slow),
    ],
)
def test_torsos_act_and_value_alike_over_a_whole_episode(observations, settings, tmp_path):
    actions = spaces.Box(-np.inf, np.inf, (2,))
    settings = settings | ({"memory_size": 6} if "memory" in settings else {})
    policy = random_policy(observations, actions, by_fan_in=True, **settings)
    policy.save(tmp_path / "policy.onnx", with_value=True)
    onnx.checker.check_model(tmp_path / "policy.onnx", full_check=True)
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    names = [output.name for output in session.get_outputs()]
    assert names == ["action", "value", "uncertainty", *["next_memory"] * ("memory" in settings)]
    observations.seed(0)
    memory = policy.initial_memory()
    carried = {"memory": np.zeros((3, 6), "f4")} if "memory" in settings else {}
    for _ in range(40 if carried else 2):
        batch = jax.tree.map(lambda *x: np.stack(x), *(observations.sample() for _ in range(3)))
        raw = np.hstack([part.reshape(3, -1) for part in jax.tree.leaves(batch)], dtype="f4")
        action, value, uncertainty, *kept = session.run(None, {"observation": raw, **carried})
        carried = dict(zip(carried, kept, strict=True))
        np.testing.assert_allclose([value, uncertainty], policy.value(batch, memory), 1e-3, 1e-4)
        expected, memory = policy.step(batch, memory)
        np.testing.assert_allclose(action, expected, rtol=1e-3, atol=1e-4)
        assert np.ptp(expected, axis=0).max() > 2e-3
