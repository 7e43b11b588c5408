"""Extending, warm starts, best policies, policy files, pickles, notebooks and videos."""

import base64
import copy
import dataclasses
import io
import pickle
import subprocess
import sys

import gymnasium
import gymnax
import imageio.v2 as imageio
import jax
import matplotlib.image
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from gymnasium.utils import EzPickle
from gymnax.wrappers import GymnaxToGymWrapper
from probes import TINY, TINY_BATCH, Counter, HostCounter, assert_same_bits, random_policy

import ecppo
from ecppo.config.parts import Parts
from ecppo.envs.adapters.gymnasium import draw
from ecppo.policies.policy import portable

BRIEF = {"steps": 6 * TINY_BATCH, "progress": False, **TINY}
OBSERVATIONS = np.float32(np.random.default_rng(0).normal(size=(20, 4)))


def train(**settings):
    return ecppo.train("CartPole-v1", **BRIEF | settings)


def assert_same_policy(first, second):
    np.testing.assert_array_equal(first.act(OBSERVATIONS), second.act(OBSERVATIONS))
    np.testing.assert_array_equal(first.value_draws(OBSERVATIONS), second.value_draws(OBSERVATIONS))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    # Running statistics would move even at a learning rate of 0.
    return train(seeds=2, normalize_observations=False, out=tmp_path_factory.mktemp("run"))


def test_an_extension_takes_the_longer_runs_learning_rate(tmp_path):
    """Both budgets give the first update the full rate, so from there on the runs must agree."""
    train(steps=TINY_BATCH, out=tmp_path / "extended")
    options = {"progress": False, "callback": lambda run: True}
    assert ecppo.resume(tmp_path / "extended", steps=6 * TINY_BATCH, **options).status == "stopped"
    (tmp_path / "extended" / "checkpoint.npz").unlink()  # Back to the one of the first budget.
    assert ecppo.resume(tmp_path / "extended", progress=False).updates_done == 6
    assert_same_bits(tmp_path / "extended", train(out=tmp_path / "whole").folder)
    with pytest.raises(ecppo.UsageError, match="can only grow: give 384 or more, not 128"):
        ecppo.resume(tmp_path / "extended", steps=128)


def test_a_warm_start_takes_the_weights_and_what_they_mean(run, tmp_path):
    sizes = {name: value for name, value in BRIEF.items() if name != "hidden"}
    warm = ecppo.train("CartPole-v1", init=run.folder, seed=1, seeds=3, learning_rate=0, **sizes)
    assert warm.config.hidden == (8,)
    assert_same_policy(warm.policy(1), run.policy(1))
    assert_same_policy(warm.policy(2), run.policy(0))
    alone = train(init=run.folder, seed=3, learning_rate=0)
    assert_same_policy(alone.policy(), warm.policy(3))
    run.policy(1).save(tmp_path / "policy.npz")
    assert_same_policy(train(init=tmp_path / "policy.npz", learning_rate=0).policy(), run.policy(1))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"hidden": (9,)}, r"actor/0/bias is stored as float32\[1, 8\].*hidden \(8,\), not \(9,\)"),
        ({"agent": "ppo"}, "critic/0/bias .* agent 'ensemble', not 'ppo'"),
        ({"env": "Acrobot-v1"}, r"\[1, 4, 8\], but float32\[1, 6, 8\] .* another observation"),
    ],
)
def test_a_warm_start_names_a_mismatch(run, change, message, tmp_path):
    with pytest.raises(ecppo.UsageError, match=message):
        ecppo.train(**{"env": "CartPole-v1", **BRIEF, **change}, init=run.folder, out=tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_best_policy_survives_a_resume(run, tmp_path):
    seen = {}

    def watch(run):
        seen[run.updates_done] = run.policy()
        return run.updates_done == 3

    # At this rate the policy gets worse as often as better.
    train(eval_every=1, learning_rate=0.5, out=tmp_path, callback=watch)
    result = ecppo.resume(tmp_path, progress=False, callback=watch)
    best = max(result.evaluations, key=lambda update: (result.evaluations[update][0], update))
    assert best <= 3 < result.updates_done
    assert_same_policy(ecppo.load(tmp_path, best=True), seen[best])
    assert_same_policy(result.policy(best=True), seen[best])
    with pytest.raises(ecppo.UsageError, match="train with eval_every"):
        run.policy(best=True)


def test_a_policy_file(run, tmp_path):
    path = tmp_path / "policy.npz"
    for seed in (0, 1):
        run.policy(seed).save(path)
        assert_same_policy(ecppo.load(path), run.policy(seed))
    with pytest.raises(ecppo.UsageError, match="holds one policy, of seed 1"):
        ecppo.load(path, seed=0)
    for bad, message in [
        (run.folder / "checkpoint.npz", "exists and is not a policy file"),
        (tmp_path / "policy.pt", r"end it in \.npz or \.onnx"),
        (tmp_path / "absent" / "policy.npz", "cannot write"),
    ]:
        with pytest.raises(ecppo.UsageError, match=message):
            run.policy().save(bad)
    np.savez(tmp_path / "newer.npz", **dict(np.load(path)) | {"format_version": 99})
    with pytest.raises(ecppo.UsageError, match="format_version 99"):
        ecppo.load(tmp_path / "newer.npz")
    path.write_bytes(path.read_bytes()[:-99])
    for other in (path, run.folder / "checkpoint.npz", run.folder / "run.json"):
        with pytest.raises(ecppo.UsageError, match="is damaged, or is not a policy file"):
            ecppo.load(other)


def test_value_draws_are_what_value_summarises(run):
    draws = run.policy().value_draws(OBSERVATIONS.reshape(4, 5, 4))
    mean, uncertainty = run.policy().value(OBSERVATIONS)
    assert draws.shape == (4, 5, 5) and uncertainty.min() > 0
    np.testing.assert_allclose(draws.mean(axis=-1).ravel(), mean, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(draws.std(axis=-1).ravel(), uncertainty, rtol=1e-4)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda thing: pickle.loads(pickle.dumps(thing))])
def test_copies_act_alike(run, clone):
    assert_same_policy(clone(run.policy(1)), run.policy(1))
    assert_same_policy(clone(run).policy(1), run.policy(1))
    np.testing.assert_equal(clone(run).metrics, run.metrics)
    copies = []
    train(chunk_updates=3, callback=lambda now: copies.append((clone(now), now.policy())))
    assert_same_policy(copies[0][0].policy(), copies[0][1])
    resumed = ecppo.resume(run.folder)
    assert_same_policy(clone(resumed).policy(1), run.policy(1))


@pytest.mark.slow
def test_a_result_comes_back_from_another_process_without_its_lambda():
    script = (
        "import ecppo, gymnax, pickle, sys\n"
        f"result = ecppo.train(lambda: gymnax.make('CartPole-v1'), **{BRIEF})\n"
        "draws = result.policy().value_draws([0.1, 0.2, 0.3, 0.4]).tolist()\n"
        "sys.stdout.buffer.write(pickle.dumps((result, draws)))"
    )
    sent = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    result, draws = pickle.loads(sent)
    policy = result.policy()
    assert policy.value_draws([0.1, 0.2, 0.3, 0.4]).tolist() == draws
    with pytest.raises(ecppo.UsageError, match="Pass it again"):
        ecppo.evaluate(policy)


def test_a_notebook_gets_a_frame_and_a_summary(run):
    stored = pd.read_csv(run.folder / "metrics.csv")
    pd.testing.assert_frame_equal(run.to_frame(), stored, check_dtype=False)
    page = copy.copy(run)
    object.__setattr__(page, "config", dataclasses.replace(run.config, env="<b>"))
    html = page._repr_html_()
    assert "ensemble on &lt;b&gt;, finished" in html and f"{run.recent_return():.4g}" in html
    image = base64.b64decode(html.partition("base64,")[2].removesuffix('">'))
    assert matplotlib.image.imread(io.BytesIO(image)).std() > 0


@pytest.mark.slow
@pytest.mark.parametrize("env", [Counter, HostCounter])
def test_the_value_check_against_returns_worked_by_hand(env):
    """Both pay 1 for three steps. HostCounter is then cut off, and the critic gives the rest."""
    policy = ecppo.train(env, gamma=0.5, **BRIEF).policy()
    check = ecppo.evaluate(policy, episodes=5, num_envs=2).value
    (first, last), (uncertainty, _) = np.array(policy.value([[0.0], [3.0]]))
    observed = 1.75 + (env is HostCounter) * last / 8
    expected = first, observed, abs(first - observed), uncertainty
    assert tuple(vars(check).values()) == pytest.approx(expected, abs=1e-4)


class Painter(HostCounter):
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, render_mode=None):
        super().__init__(length=4)
        self.render_mode = render_mode

    def render(self):
        return np.full((16, 16, 3), 60 * self.time[0], np.uint8)


@pytest.mark.slow
def test_a_video_has_a_frame_for_each_step(tmp_path):
    policy = ecppo.train(Painter, agent="ppo", **BRIEF).policy()
    for name in ("a.gif", "a.mp4"):
        ecppo.evaluate(policy, episodes=1, video=tmp_path / name)
        shades = [frame[..., :3].mean() for frame in imageio.mimread(tmp_path / name)]
        np.testing.assert_allclose(shades, [0, 60, 120, 180], atol=3)
    with pytest.raises(ecppo.UsageError, match="video format"):
        ecppo.evaluate(policy, video=tmp_path / "a.avi")
    with pytest.raises(ecppo.UsageError, match="render"):
        ecppo.evaluate(policy, HostCounter, video=tmp_path / "b.gif")
    assert {path.name for path in tmp_path.iterdir()} == {"a.gif", "a.mp4"}


def test_an_environment_that_only_inherits_a_render_mode_has_no_picture(monkeypatch):
    monkeypatch.setattr(gymnasium.Env, "metadata", {"render_modes": []})
    GymnaxToGymWrapper(gymnax.make("Catch-bsuite")[0])
    assert "rgb_array" in HostCounter.metadata["render_modes"]
    assert draw(HostCounter()) is None


def test_an_environment_whose_edits_pickle_would_drop_stays_behind():
    class_and_object = Parts({"critic": ecppo.Critic, "env": Rebuilt()})
    assert portable(class_and_object).objects == {"critic": ecppo.Critic}
    assert portable(Parts({"env": HostCounter(7)})).objects["env"].length == 7


class Rebuilt(HostCounter, EzPickle):
    def __init__(self):
        HostCounter.__init__(self)
        EzPickle.__init__(self)


@pytest.mark.filterwarnings("ignore:.*(was trained with|start anew)")
@pytest.mark.parametrize("first", ["scale_values", "normalize_rewards"])
def test_a_warm_start_may_rescale_rewards_in_the_other_way(first, tmp_path):
    [second] = {"scale_values", "normalize_rewards"} - {first}
    source = random_policy(HostCounter.observation_space, spaces.Discrete(2), **{first: True})
    source.save(tmp_path / "policy.npz")
    agent = ecppo.make(Counter, init=tmp_path / "policy.npz", **{second: True})
    assert getattr(agent.config, second) and not getattr(agent.config, first)
    np.testing.assert_equal(agent._first_weights.params, jax.device_get(source._weights.params))
    assert (agent._first_weights.value_unit is None) == (second == "normalize_rewards")
