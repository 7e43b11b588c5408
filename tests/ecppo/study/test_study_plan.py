import re
import tomllib
from pathlib import Path

import pytest

from ecppo import UsageError
from ecppo.agents.configuration import stored_config
from ecppo.config.settings import INCIDENTAL
from ecppo.store.study_folder import StudyFolder
from ecppo.study.plan import defining_settings, make_plan, select

LAYERED = """
seeds = 2
gamma = 0.9
entropy_weight = 0.1
env_args = { rows = 6 }

[envs.catch]
gamma = 0.8
entropy-weight = 0.2
env_args = { columns = 3 }

[envs.tall]
env = "Catch-bsuite"
seeds = 7

[agents."ppo-c0.1"]
[agents.mine]
agent = "laplace"
entropy_weight = 0.3
envs = ["Catch"]
"""


def names(cells):
    return [(cell.env, cell.agent) for cell in cells]


def test_later_layers_win_and_tables_merge():
    ppo, mine, tall = cells = make_plan(tomllib.loads(LAYERED))
    assert names(cells) == [
        ("Catch-bsuite", "ppo-c0.1"),
        ("Catch-bsuite", "mine"),
        ("tall", "ppo-c0.1"),
    ]
    assert (ppo.config.agent, ppo.config.clip, ppo.config.entropy_weight) == ("ppo", 0.1, 0.2)
    assert (mine.config.critic, mine.config.gamma) == ("laplace", 0.8)
    assert mine.config.entropy_weight == 0.3
    assert mine.config.env_args == {"rows": 6, "columns": 3}
    assert (tall.config.env, tall.config.gamma, tall.config.seeds) == ("Catch-bsuite", 0.9, 7)
    assert {c.config.seeds for c in make_plan(tomllib.loads(LAYERED), {"seeds": 4})} == {4}


def test_selection_follows_the_order_asked_for():
    cells = make_plan(tomllib.loads(LAYERED))
    chosen = select(cells, ["tall", "catch"], ["ppo-c0.1"])
    assert names(chosen) == [("tall", "ppo-c0.1"), ("Catch-bsuite", "ppo-c0.1")]
    with pytest.raises(UsageError, match="runs none of mine on tall"):
        select(cells, ["tall"], ["mine"])
    with pytest.raises(UsageError, match="no environment 'CartPole-v1'"):
        select(cells, ["CartPole-v1"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "envs is missing"),
        ('env = "Catch"', "write envs = "),
        ('envs = "Catch"', "give a list"),
        ("envs = [1]", "one line of text"),
        ('envs = ["catch", "Catch-bsuite"]', "twice"),
        ('envs = ["Catch"]\nagents = []', "agents cannot be"),
        ('envs = ["Catch"]\nsedes = 3', "Did you mean seeds"),
        ('envs = ["Catch"]\nagents = ["ppo-c0"]', "ppo-c0 on Catch-bsuite: clip must be above 0"),
        ('envs = ["Catch"]\n[agents.ppo-c0.1]', r'\[agents."ppo-c0.1"\]'),
        ('envs = ["Catch"]\n[agents.mine]\nclip = 0.3', 'agent = "ppo"'),
        ('envs = ["Catch"]\n[agents.ppo]\nenvs = ["Pong"]', "no environment 'Pong'"),
        ('envs = ["Catch"]\n[agents.ppo]\nenv = "Pong"', "cannot set env"),
        ('envs = ["Catch"]\n[agents]\nppo = 3', "must be a table"),
        ('envs = ["Catch"]\n[agents.ppo]\n[agents.PPO]', "twice"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(UsageError, match=message):
        make_plan(tomllib.loads(text))


def test_only_what_changes_results_defines_a_cell():
    def defining(**settings):
        return defining_settings(make_plan({"envs": ["MNISTBandit"], **settings})[0].config)

    assert defining(env_args={"data_dir": "here"}, seeds=9, chunk_updates=2) == defining()
    assert defining(env_args={"fraction": 0.5}) != defining()
    assert defining_settings(stored_config(defining(), lacking=INCIDENTAL)) == defining()


def test_a_plan_without_agents_has_the_papers_three():
    assert [cell.agent for cell in make_plan({"envs": ["Catch"]})] == ["ppo", "ensemble", "laplace"]


def test_any_name_gets_its_own_file_inside_the_study(tmp_path):
    awkward = ["..", ".", "../../x", "/etc/x", "a/b", "a_b", "a\\b", "φ", "ψ", "*", "x" * 500]
    paths = [StudyFolder(tmp_path).curves_path(name, name) for name in awkward]
    assert len(set(paths)) == len(awkward)
    for path in paths:
        assert path.resolve().parent.parent == tmp_path.resolve() / "curves"
        assert re.fullmatch(r"\w[\w.~-]{0,100}", path.name, re.ASCII)


def test_the_plan_in_the_manual_is_valid():
    manual = (Path(__file__).parents[3] / "docs/study.md").read_text(encoding="utf-8")
    [plan] = re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)
    assert len(make_plan(tomllib.loads(plan))) == 7
