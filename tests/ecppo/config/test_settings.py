import dataclasses
import re
from pathlib import Path

import numpy as np
import pytest
from settings_reference import renewed

import ecppo
from ecppo.agents.configuration import make_config
from ecppo.agents.registry import AGENTS, FROM_LOG
from ecppo.cli.flags import parse_settings
from ecppo.config.declaration import declared
from ecppo.config.reading import read_toml


def config_of(env="CartPole-v1", **settings):
    return make_config({"env": env, **settings})


def test_steps_round_down_to_whole_updates():
    config = config_of(steps=1e7)
    assert (config.updates, config.updates * config.batch_size) == (1220, 9_994_240)


@pytest.mark.parametrize("name", ["cartpole-v1", "CartPole", "CARTPOLE"])
def test_loose_names(name):
    assert config_of(name).env == "CartPole-v1"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"steps": 20}, "steps must be at least .* 32"),
        ({"env": "Cartpol-v1"}, "Did you mean CartPole-v1"),
        ({"minibatches": 7}, "minibatches must divide"),
        ({"clip": 0}, "clip must be above 0"),
        ({"clip": -0.2}, "clip must be above 0"),
        ({"clip": "0.2"}, "clip must be a finite number"),
        ({"learning_rate": float("nan")}, "learning_rate must be a finite number"),
        ({"gamma": 1.1}, "gamma must be from 0 to 1"),
        ({"seeds": 2.5}, "seeds must be a whole number"),
        ({"seeds": True}, "seeds must be a whole number"),
        ({"seeds": 10**6}, "seeds must be from 1 to 10,000"),
        ({"steps": 1e15}, "past the limit"),
        ({"learning_rat": 0.1}, "'learning_rat'. Did you mean learning_rate"),
        ({"activation": "gelu"}, "activation 'gelu' is unknown"),
        ({"agent": "td3"}, "agent 'td3' is unknown"),
        ({"critic": "ensembel"}, "Did you mean ensemble"),
        ({"hidden": 64}, "hidden must be a list"),
        ({"hidden": [64, 0]}, "hidden must be a list in which each entry is .* from 1 to"),
        ({"phi_low": 3}, "phi_high .* phi_low"),
        ({"env_args": {"x": object()}}, "env_args must map"),
        ({"env_args": {"colour": 1}}, "colour"),
        ({"env_params": {"gravty": 1}}, "Did you mean gravity"),
        ({"env_params": {"gravity": "high"}}, "env_params gravity"),
        ({"env": "Pendulum-v1", "preset": "paper"}, "no budget"),
        ({"env": "no_such_module:make"}, "cannot find env"),
        ({"schedule": lambda u: 1 - u}, "schedule must be finite and positive"),
        ({"network": lambda outputs: None}, "must return a flax"),
        ({"adam_eps": 1e-50}, "adam_eps must be above 0, and 1e-50 is 0 in float32"),
        ({"learning_rate": 1e39}, "learning_rate must be a finite number in float32"),
        ({"epochs": 10**6}, "epochs × minibatches = 8,000,000 is past the limit"),
        ({"hidden": [16384] * 50, "ensemble_size": 1000}, "GB of memory.*lower hidden"),
        ({"num_envs": 2**17, "steps": 2**24, "epochs": 10**5}, "GB of memory.*lower epochs"),
        ({"recipe": "planes"}, "recipe 'planes' is unknown"),
        ({"agent": "pqn", "clip": 0.2}, "pqn has no use for clip, which is a setting of ppo, "),
        (
            {"final_epsilon": 0.1},
            "ensemble has no use for final_epsilon, which is a setting of pqn",
        ),
        ({"optimism_until": 0.5}, "no use for optimism_until"),
        ({"agent": "ppo", "ensemble_size": 9}, "ensemble_size has no effect with critic point"),
        ({"recompute_advantages": True, "memory": "gru"}, "without cnn and memory"),
        ({"memory": "lstm"}, "memory 'lstm' is unknown"),
        ({"memory": "gru", "num_envs": 4}, "minibatches must divide num_envs"),
        ({"network": "cnn"}, "cnn needs an image"),
        ({"target_kl": 0}, "target_kl must be above 0"),
        ({"log_info": "discount"}, "log_info must be a list"),
        ({"anneal_learning_rate": "no"}, "must be true or false"),
        ({"init": "absent.npz"}, "absent.npz is missing"),
        ({"optimizer": 3}, "optax optimiser"),
    ],
)
def test_bad_settings_are_named_before_anything_is_compiled(
    settings, message, tmp_path, monkeypatch
):
    monkeypatch.delattr("jax.stages.Lowered.compile")
    with pytest.raises(ecppo.UsageError, match=message):
        ecppo.train(**{"env": "CartPole-v1", **settings}, out=tmp_path / "run")
    assert not (tmp_path / "run" / "run.json").exists()


def test_the_paper_preset():
    deep_sea = config_of("DeepSea", preset="paper", agent="laplace")
    assert (deep_sea.updates, deep_sea.activation, deep_sea.time_limits) == (
        1220,
        "leaky_relu",
        "terminal",
    )
    assert (deep_sea.env_args, deep_sea.env_params) == ({"size": 15}, {"randomize_actions": False})
    assert config_of(preset="paper").activation == config_of(agent="laplace").activation == "relu"
    assert config_of(preset="paper", time_limits="bootstrap").time_limits == "bootstrap"
    assert config_of("DeepSea", preset="paper", env_args={"size": 4}).env_args == {"size": 4}


def test_limits_that_are_part_of_the_task_do_not_bootstrap():
    for env in ("DiscountingChain", "BernoulliBandit", "GaussianBandit", "Freeway", "MetaMaze"):
        assert config_of(env).time_limits == "terminal"
    assert config_of("PointRobot").time_limits == "terminal"
    assert config_of().time_limits == "bootstrap"


def test_a_users_network_gets_discrete_parts_as_they_are():
    assert config_of().one_hot_parts and not config_of(network="mine:Net").one_hot_parts


def test_a_complete_config_checks_to_itself():
    config = config_of("Catch", preset="paper", clip=np.float64(0.1), hidden=np.array([3, 4]))
    assert make_config(dataclasses.asdict(config)) == config


def test_only_typed_flags_count():
    argv = "Catch --clip=0.2 --no-anneal-learning-rate --hidden 8 8 --steps 1e5 --env-args".split()  # noqa: SIM905
    argv += ["rows=7", "p=.5", "on=False", "goal=[1,2]", "folder=a b"]
    assert parse_settings(argv, "train")[1] == {
        "clip": 0.2,
        "anneal_learning_rate": False,
        "hidden": (8, 8),
        "steps": 100_000,
        "env_args": {"rows": 7, "p": 0.5, "on": False, "goal": [1, 2], "folder": "a b"},
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_toml_as_editors_save_it(encoding, tmp_path):
    (tmp_path / "a.toml").write_text("learning-rate = 1e-3\r\n# φ\r\n", encoding)
    assert read_toml(tmp_path / "a.toml") == {"learning_rate": 0.001}


def test_bad_toml_names_the_line(tmp_path):
    (tmp_path / "a.toml").write_text("seeds = 2\nclip = 0,2\n")
    with pytest.raises(ecppo.UsageError, match="line 2"):
        read_toml(tmp_path / "a.toml")


def test_the_reference_page_is_the_declaration():
    stored = (Path(__file__).parents[3] / "docs" / "settings.md").read_text()
    assert stored == renewed(stored), "run: python tools/docs/settings_reference.py"
    settings = [declared(entry.kind.Settings) for entry in AGENTS.values()]
    settings += [declared(kind.Settings) for kind in FROM_LOG.values()]
    meanings = {(name, each.help) for known in settings for name, each in known.items()}
    listed = re.findall(r"^\| `(\w+)`", stored, re.MULTILINE)
    assert sorted(listed) == sorted(name for name, _ in meanings)


@pytest.mark.parametrize("agent", AGENTS)
def test_help_shows_the_settings_of_the_run_and_of_the_agent_and_no_others(agent, capsys):
    with pytest.raises(SystemExit):
        parse_settings(["--agent", agent, "--help"], "train")
    shown = capsys.readouterr().out
    flags = {flag.replace("-", "_") for flag in re.findall(r"^\W*--([\w-]+)", shown, re.MULTILINE)}
    others = {name for entry in AGENTS.values() for name in declared(entry.kind.Settings)}
    assert flags & others | {"env"} == declared(AGENTS[agent].kind.Settings).keys()
    assert "γ: the discount." in shown
