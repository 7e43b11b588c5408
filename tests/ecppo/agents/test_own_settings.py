"""A user's agent declares its settings, and learns from whatever feeds it transitions."""

import dataclasses
import json
import pickle

import gymnasium
import numpy as np
import pytest
from own_agent import LinearQ
from probes import TINY, TINY_BATCH, Situations, flags

import ecppo
from ecppo.agents.configuration import make_config
from ecppo.cli import main
from ecppo.study.plan import make_plan

LINEAR = "own_agent:LinearQ"


class Mine(ecppo.Ppo):
    @dataclasses.dataclass(frozen=True)
    class Settings(ecppo.Ppo.Settings):
        bluntness: float = 1.0
        learning_rate: float = 3e-4

    def targets(self, trajectory, values):
        samples = super().targets(trajectory, values)
        return samples._replace(advantages=self.config.bluntness * samples.advantages)


def test_a_setting_is_checked_and_a_redeclared_default_beats_the_recipe():
    config = ecppo.make("CartPole-v1", agent=Mine, bluntness=2).config
    assert isinstance(config, Mine.Settings) and isinstance(config, ecppo.Config)
    assert (config.bluntness, config.learning_rate, config.rollout_steps) == (2.0, 3e-4, 32)
    for settings, message in (
        ({"agent": Mine, "bluntness": "much"}, "bluntness must be a finite number"),
        ({"agent": Mine, "learning_rate": -1}, "learning_rate must be 0 or more"),
        ({"agent": Mine, "bluntnes": 1}, "Did you mean bluntness"),
        ({"agent": "ppo", "bluntness": 1}, "unknown setting 'bluntness'"),
        ({"agent": LinearQ, "clip": 0.2}, "LinearQ has no use for clip.*declare it"),
    ):
        with pytest.raises(ecppo.UsageError, match=message):
            make_config({"env": "CartPole-v1", **settings})


def test_settings_that_are_no_dataclass_are_refused():
    class Forgetful(ecppo.Ppo):
        class Settings(ecppo.Ppo.Settings):
            bluntness: float = 1.0

    with pytest.raises(ecppo.UsageError, match="must be a frozen dataclass"):
        ecppo.train("CartPole-v1", agent=Forgetful)


@pytest.mark.slow
def test_a_setting_takes_effect_and_is_stored(tmp_path):
    settings = {"steps": TINY_BATCH, "progress": False, **TINY}
    result = ecppo.train("CartPole-v1", agent=Mine, bluntness=0, out=tmp_path, **settings)
    assert result.metrics["value_loss"][0, 0] == pytest.approx(0, abs=1e-3)
    assert ecppo.resume(tmp_path, steps=128, agent=Mine, progress=False).config.bluntness == 0
    assert isinstance(ecppo.load(tmp_path, agent=Mine).config, Mine.Settings)
    assert main(["plot", str(tmp_path), "--out", str(tmp_path / "curves.png")]) == 0


def test_a_setting_is_a_flag_and_a_key_and_can_be_swept(tmp_path, capsys):
    with pytest.raises(SystemExit):
        main(["train", "--agent", LINEAR, "--help"])
    shown = capsys.readouterr().out
    assert "--epsilon" in shown and "size of a gradient step" in shown and "--clip" not in shown
    (file := tmp_path / "a.toml").write_text(f'agent = "{LINEAR}"\nepsilon = 0.5\n')
    given = flags(config=file, step_size=0.25, steps=512, out=tmp_path / "run")
    assert main(["train", "Catch", *given]) == 0
    stored = json.loads((tmp_path / "run/run.json").read_text())["config"]
    assert (stored["epsilon"], stored["step_size"], "clip" in stored) == (0.5, 0.25, False)
    assert pickle.loads(pickle.dumps(ecppo.resume(tmp_path / "run"))).config.epsilon == 0.5
    assert main(["train", "Catch", "--agent", "pqn", "--clip", "0.1"]) == 2
    assert "pqn has no use for clip" in capsys.readouterr().err
    still, moved = ecppo.sweep(
        "Catch", over={"step_size": [0, 1]}, config=file, steps=1024, progress=False
    )
    assert not still.policy()._weights.any() and moved.policy()._weights.any()


def test_a_shared_setting_goes_to_the_agents_that_use_it():
    plan = {"envs": ["Catch"], "agents": ["ppo", "ensemble", "pqn", LINEAR]}
    shared = {"clip": 0.1, "final_epsilon": 0.1, "ensemble_size": 3, "epsilon": 0.3}
    got = {cell.agent: shared.keys() & cell.requested for cell in make_plan(plan | shared)}
    assert got == {
        "ppo": {"clip"},
        "ensemble": {"clip", "ensemble_size"},
        "pqn": {"final_epsilon"},
        LINEAR: {"epsilon"},
    }
    for mistake, message in (
        ({"optimism_until": 0.5}, "no use for optimism_until"),
        ({"laplace_draws": 2}, "laplace_draws has no effect"),
        ({"clipp": 0.1}, "Did you mean clip"),
        ({"agents": {"pqn": {"clip": 0.1}, "ppo": {}}}, "pqn on Catch-bsuite: pqn has no use"),
    ):
        with pytest.raises(ecppo.UsageError, match=message):
            make_plan(plan | mistake)


def test_an_agent_that_only_learns_finds_the_known_values():
    ecppo.check_agent(LinearQ, Situations)
    result = ecppo.train(
        Situations, agent=LinearQ, gamma=0.5, step_size=4, steps=2e5, progress=False
    )
    values = result.policy().value(np.arange(8)).mean
    np.testing.assert_allclose(values, [1, -1, 0.5, 1, 1, 1, 0.5, 0], atol=0.01)


def test_the_same_agent_learns_in_a_learner_and_goes_on_from_its_file(tmp_path):
    """Two states alternate, and action 1 pays 1. At γ = 0.5 each state is worth 2."""
    two, no = gymnasium.spaces.Discrete(2), np.zeros(8, bool)
    learner = ecppo.Learner(two, two, agent=LINEAR, num_envs=8, gamma=0.5, step_size=2)
    for time in range(1000):
        if time == 501:
            learner.save(tmp_path / "learner.npz")
            learner = ecppo.Learner.load(tmp_path / "learner.npz")
        states = np.full(8, time % 2)
        learner.observe(learner.act(states), no, no | (time % 10 == 9), 1 - states)
    np.testing.assert_allclose(learner.policy().value([0, 1]).mean, 2, atol=0.01)
    assert np.nanmean(learner.metrics["episode_return"][-20:]) == pytest.approx(9, abs=0.3)
