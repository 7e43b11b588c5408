"""Where a study sends its units, and which task they get. Nothing is trained."""

import gymnax
import pytest

import ecppo
from ecppo.core.curves import compact
from ecppo.store.curves import Curves
from ecppo.store.study_folder import StudyFolder
from ecppo.study import local, runner
from ecppo.study.plan import defining_settings, make_plan

BANDIT = f"{__name__}:bandit"


def bandit():
    return gymnax.make("BernoulliBandit-misc")


@pytest.fixture
def sent(monkeypatch):
    found = {}
    monkeypatch.setattr(local, "run_in_process", lambda units, _: found.update(device=units))
    monkeypatch.setattr(local, "run_in_workers", lambda units, *_: found.update(cores=units))
    return found


def test_beside_a_gpu_small_host_environments_keep_the_cores(sent, tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "default_platform", lambda: "cuda")
    frames = {"env": "gymnasium:CartPole-v1", "network": "cnn"}
    envs = {"Catch-bsuite": {}, "gymnasium:CartPole-v1": {}, "frames": frames}
    plan = {"envs": envs, "agents": ["ppo"], "seeds": 2}
    ecppo.run_study(plan, tmp_path, workers=2, progress=False)
    assert {place: [(u.cell.env, len(u.seeds)) for u in sent[place]] for place in sent} == {
        "device": [("Catch-bsuite", 2), ("frames", 2)],
        "cores": [("gymnasium:CartPole-v1", 1)] * 2,
    }
    with pytest.raises(ecppo.UsageError, match="workers must be 1 on a GPU"):
        ecppo.run_study(plan, tmp_path, envs=["Catch-bsuite"], workers=2)


def test_a_factorys_limit_is_terminal_unless_the_study_began_otherwise(sent, tmp_path):
    def limits(folder):
        ecppo.run_study(plan, folder.root, workers=1, progress=False)
        return {(unit.cell.agent, unit.config.time_limits) for unit in sent["cores"]}

    plan = {"envs": [BANDIT], "agents": ["ppo", "pqn"], "seeds": 2, "recipe": "none"}
    folder = StudyFolder(tmp_path)
    assert limits(folder) == {("ppo", "terminal"), ("pqn", "terminal")}
    settings = defining_settings(make_plan(plan)[0].config) | {"time_limits": "bootstrap"}
    record = {"seed": 0, "diverged_at": None, "seconds": 1.0, "versions": {}, "backend": {}}
    folder.add(Curves(BANDIT, "ppo", settings, {}, [record], compact({"episode_return": [[0]]})))
    assert limits(folder) == {("ppo", "bootstrap"), ("pqn", "bootstrap")}
