"""Determinism, layouts, failures and sweeps."""

import importlib
import json

import jax
import numpy as np
import pytest
from probes import (
    TINY,
    TINY_BATCH,
    Counter,
    HostCounter,
    SometimesNaN,
    short_and_long,
)

import ecppo
from ecppo.agents.configuration import make_config
from ecppo.agents.ppo.diagnostics import saturation_warning
from ecppo.training import layout

BRIEF = {"steps": 6 * TINY_BATCH, "progress": False, **TINY}


def train(**settings):
    return ecppo.train("CartPole-v1", **BRIEF | settings)


def assert_same_metrics(first, second):
    for name, values in first.metrics.items():
        np.testing.assert_array_equal(second.metrics[name], values, err_msg=name)


@pytest.mark.parametrize(
    "change", [{}, {"chunk_updates": 1}, {"chunk_updates": 100}, {"eval_every": 4}, {"workers": 1}]
)
def test_nothing_but_the_settings_of_learning_changes_a_bit(change):
    common = {"seeds": 3, "steps": 70 * TINY_BATCH}
    assert_same_metrics(train(**common), train(**common, **change))


def test_a_seed_does_not_depend_on_its_company_or_device():
    assert jax.local_device_count(backend="cpu") == 2
    alone, together = train(seed=3), train(seeds=20)
    for name, values in alone.metrics.items():
        np.testing.assert_array_equal(together.metrics[name][3], values[0])
    assert len(set(together.metrics["value_loss"][:, 0])) == 20


@pytest.mark.slow
def test_seeds_spread_over_devices_that_do_not_divide_them(monkeypatch, tmp_path):
    devices = jax.local_devices()
    assert {group.device for group in layout.plan_layout(3).groups} == set(devices)
    frozen = {"seeds": 3, "learning_rate": 0, "backend": "reference", "agent": "ppo"}
    singly = train(**frozen, out=tmp_path / "singly")

    monkeypatch.setattr(layout, "default_platform", lambda: "cuda")
    groups = layout.plan_layout(3).groups
    assert groups == [(devices[0], range(2)), (devices[1], range(2, 3))]
    train(**frozen, out=tmp_path / "vmapped", callback=lambda run: True)
    vmapped = ecppo.resume(tmp_path / "vmapped", progress=False)

    for name, values in singly.metrics.items():
        np.testing.assert_allclose(
            vmapped.metrics[name], values, rtol=1e-4, atol=1e-5, err_msg=name
        )
    one, other = (np.load(tmp_path / name / "checkpoint.npz") for name in ("singly", "vmapped"))
    for name in ("state/key", "state/weights/actor/0/kernel"):
        np.testing.assert_array_equal(one[name], other[name])


@pytest.mark.slow
def test_one_seeds_nan_is_named_and_the_others_finish(tmp_path):
    with pytest.warns(UserWarning, match="met a NaN") as caught:
        result = ecppo.train(SometimesNaN(0.002), agent="ppo", seeds=8, out=tmp_path, **BRIEF)
    assert 0 < len(result.failures) < 8 and result.status == "finished"
    recorded = json.loads((tmp_path / "run.json").read_text())["failures"]
    assert {failure["seed"]: failure["update"] for failure in recorded} == result.failures
    for seed, losses in enumerate(result.metrics["value_loss"]):
        assert np.isfinite(losses).sum() == result.failures.get(seed, 6)
    for seed, update in result.failures.items():
        named = f"seed {seed} met a NaN or an infinity at update {update} "
        assert any(named in str(warning.message) for warning in caught)
        with pytest.raises(ecppo.UsageError, match=f"seed {seed} .* update {update}, so it has no"):
            ecppo.load(tmp_path, seed)
    assert result.recent_return() == 3
    assert np.isfinite(ecppo.load(tmp_path).value([0.0]).mean)


def test_a_callback_sees_progress_and_policies_that_stay_put():
    seen, observation = [], np.ones(4)

    def watch(run):
        seen.append((run.updates_done, run.policy(), run.policy().value(observation).mean))
        assert run.metrics["entropy"].shape == (1, run.updates_done)
        return run.updates_done == 4

    assert train(chunk_updates=2, callback=watch).status == "stopped"
    assert [updates for updates, *_ in seen] == [2, 4] and seen[0][2] != seen[1][2]
    assert seen[0][1].value(observation).mean == seen[0][2]


def test_an_outdated_result_does_not_pass_off_later_weights_as_its_own():
    seen = []
    last = train(chunk_updates=3, callback=seen.append)
    assert seen[1].policy().value(np.ones(4)) == last.policy().value(np.ones(4))
    with pytest.raises(ecppo.UsageError, match="weights of update 3 are gone"):
        seen[0].policy()


@pytest.mark.slow
def test_an_endless_evaluation_does_not_stop_training():
    class Endless(Counter):
        def step(self, key, time, action, params):
            observation, time, reward, _, truncated, info = super().step(key, time, action, params)
            return observation, time, reward, False, truncated, info

    with pytest.warns(UserWarning, match="had not ended"):
        result = ecppo.train(Endless, agent="ppo", eval_every=4, eval_episodes=1, **BRIEF)
    assert result.status == "finished" and np.isnan(result.evaluations[4]).all()
    with pytest.raises(ecppo.UsageError, match="had not ended"):
        ecppo.evaluate(result.policy(), episodes=1.0)
    with pytest.raises(ecppo.UsageError, match="must be a Policy"):
        ecppo.evaluate(result)


@pytest.mark.slow
def test_a_named_optimizers_module_may_compute_when_imported(tmp_path, monkeypatch):
    (tmp_path / "decayed.py").write_text(
        "import jax.numpy as jnp, optax\nDECAY = jnp.exp(-5.0)\n"
        "def make(rate): return optax.adamw(rate, weight_decay=DECAY)"
    )
    monkeypatch.syspath_prepend(tmp_path)
    train(agent="ppo", optimizer="decayed:make", out=tmp_path / "run", callback=lambda run: True)
    (tmp_path / "decayed.py").rename(tmp_path / "moved.py")
    importlib.invalidate_caches()
    resumed = ecppo.resume(tmp_path / "run", optimizer="moved:make", progress=False)
    assert resumed.status == "finished"


@pytest.mark.slow
def test_evaluation_does_not_favour_short_episodes():
    policy = ecppo.train(HostCounter, agent="ppo", **BRIEF).policy()
    evaluation = ecppo.evaluate(policy, short_and_long(), episodes=10, num_envs=2)
    assert evaluation.mean == 50.5 and sorted(evaluation.returns) == [1] * 5 + [100] * 5
    assert evaluation.low < 50.5 < evaluation.high
    assert ecppo.evaluate(policy, episodes=7, num_envs=3, greedy=True).returns.tolist() == [3] * 7
    with pytest.raises(ecppo.UsageError, match="trained for"):
        ecppo.evaluate(policy, "CartPole-v1")


def test_a_saturated_phi_is_reported():
    with pytest.warns(UserWarning, match="upper end .* c = 0.4. Lower phi_midpoint from 50"):
        train(phi_midpoint=50, steps=60 * TINY_BATCH)
    config, ones = make_config({"env": "CartPole-v1", "phi_midpoint": 0.2}), np.ones((2, 20))
    low = {"clip_scale": ones / 2, "uncertainty": ones, "episode_return": ones.cumsum(axis=1)}
    assert "Raise phi_midpoint" in saturation_warning(config, low)
    assert saturation_warning(make_config({"env": "CartPole-v1"}), low) is None
    assert saturation_warning(config, low | {"clip_scale": ones, "uncertainty": ones / 3}) is None


def test_phi_is_not_judged_once_a_task_is_solved():
    config = make_config({"env": "CartPole-v1", "phi_midpoint": 0.2})
    updates = np.arange(100.0)[None]
    metrics = {"clip_scale": np.where(updates < 30, 1, 0.5), "uncertainty": updates}
    assert saturation_warning(config, metrics | {"episode_return": np.minimum(updates, 30)}) is None
    assert "lower end" in saturation_warning(config, metrics | {"episode_return": updates})


def test_tensorboard_gets_every_update(tmp_path):
    from tensorboardX.proto.event_pb2 import Event

    result = train(tensorboard=True, out=tmp_path)
    stream, logged = next((tmp_path / "tensorboard").iterdir()).read_bytes(), {}
    while stream:  # A record is its length, a checksum, the event and another checksum.
        size = int.from_bytes(stream[:8], "little")
        event, stream = Event.FromString(stream[12 : 12 + size]), stream[16 + size :]
        for value in event.summary.value:
            if value.tag == "entropy":
                logged[event.step] = value.simple_value
    assert logged == {TINY_BATCH * (i + 1): v for i, v in enumerate(result.metrics["entropy"][0])}
