"""Which defaults a task gets, and that they give way to whatever a user sets."""

import dataclasses
import itertools
import runpy
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import ecppo
from ecppo.agents.configuration import applicable, make_config
from ecppo.agents.registry import AGENTS
from ecppo.core.spaces import Spaces

EXPERIMENTS = Path(__file__).parents[3] / "experiments"
CHOICE, VECTOR = spaces.Discrete(3), spaces.Box(-1, 1, (6,))
PLANES, FRAMES = spaces.Box(0, 1, (10, 10, 4)), spaces.Box(0, 255, (4, 84, 84), np.uint8)


def described(observations, actions):
    return Spaces.describe(observations.sample(), observations, actions)


def config_of(observations=VECTOR, actions=CHOICE, **settings):
    settings = {"env": "object:", "agent": "ppo"} | settings
    return make_config(settings, described(observations, actions))


@pytest.mark.parametrize(
    ("observations", "actions", "kind"),
    [
        (PLANES, VECTOR, "continuous"),
        (spaces.Discrete(500), CHOICE, "discrete"),
        (spaces.Box(0, 1, (4, 11)), spaces.MultiDiscrete([2, 3]), "discrete"),
        (spaces.Box(0, 1, (1, 1, 20)), CHOICE, "discrete"),
        (spaces.Dict(board=PLANES, time=spaces.Discrete(9)), CHOICE, "binary_grid"),
        (FRAMES, CHOICE, "binary_grid"),
        (spaces.Box(0, 255, (7, 7, 3), np.uint8), CHOICE, "integer_grid"),
    ],
)
def test_the_spaces_choose_the_recipe(observations, actions, kind):
    assert config_of(observations, actions).recipe == kind


def test_a_task_has_the_same_defaults_under_any_name():
    import gymnax

    by_name = ecppo.make("Pendulum-v1").config
    as_object = ecppo.make(gymnax.environments.Pendulum()).config
    assert dataclasses.replace(as_object, env=by_name.env) == by_name
    assert (by_name.num_envs, by_name.prior_scale, by_name.recompute_advantages) == (16, 0.1, True)


@pytest.mark.parametrize(
    "settings",
    [
        {"recipe": "none"},
        {"preset": "paper", "steps": 1e6},
        {"agent": "pqn"},
        {"network": "cnn", "observations": FRAMES},
    ],
)
def test_these_take_no_recipe(settings):
    plain = {name: value for name, value in settings.items() if name != "observations"}
    plain |= {} if "agent" in plain else {"agent": "ppo", "recipe": "none"}
    assert config_of(**settings) == make_config({"env": "object:"} | plain)


def test_a_recipe_can_be_named_where_the_spaces_mislead():
    named, usual = config_of(VECTOR, recipe="binary_grid"), config_of(PLANES)
    assert named == usual != config_of(VECTOR)


def test_a_given_setting_wins_and_leaves_the_rest_of_the_recipe():
    own = config_of(PLANES, gae_lambda=0.8, entropy_weight=0.2, layer_norm=False)
    assert (own.gae_lambda, own.value_lambda, own.final_entropy_weight) == (0.8, 0.95, 0.0)
    assert not own.layer_norm and own.hidden == (128, 128)
    assert config_of(PLANES, final_entropy_weight=None).final_entropy_weight is None
    assert config_of(PLANES, learning_rate=None) == config_of(PLANES)


@pytest.mark.parametrize("scouts", [{"agent": "optimistic"}, {"optimism": 10}])
def test_scouts_look_further_ahead_in_a_maze_and_nowhere_else(scouts):
    def sight(config):
        return config.rollout_steps, config.gae_lambda, config.value_lambda

    maze = spaces.Box(0, 255, (7, 7, 3), np.uint8)
    assert sight(config_of(maze, **scouts)) == (128, 0.98, None)
    assert sight(config_of(maze)) == (32, 0.9, 0.95)
    assert sight(config_of(maze, rollout_steps=3, gae_lambda=0.5, **scouts)) == (3, 0.5, None)
    assert sight(config_of(PLANES, **scouts)) == sight(config_of(PLANES))


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize(
    ("observations", "actions"), [(VECTOR, VECTOR), (VECTOR, CHOICE), (PLANES, CHOICE)]
)
@pytest.mark.parametrize(
    "given", [{}, {"num_envs": 3}, {"network": "cnn"}, {"preset": "paper", "steps": 1e5}]
)
def test_spelling_out_values_that_the_run_would_have_had_changes_nothing(
    agent, observations, actions, given
):
    given = applicable(given, {"agent": agent})
    usual = config_of(observations, actions, agent=agent, **given)
    values, rng = dataclasses.asdict(usual), np.random.default_rng(0)
    for share in (0.05, 0.2, 0.5, 0.5, 0.9, 1):
        some = {name: value for name, value in values.items() if rng.random() < share}
        assert config_of(observations, actions, **{"agent": agent} | given | some) == usual


def test_a_network_of_ones_own_still_gets_raw_observations():
    config = config_of(actions=VECTOR, network="flax.linen:Dense")
    assert not (config.normalize_observations or config.layer_norm)


def test_copies_that_the_user_holds_keep_their_number():
    assert ecppo.Learner(VECTOR, VECTOR, hidden=(2,)).config.num_envs == 64


@pytest.mark.parametrize("actions", [CHOICE, VECTOR])
def test_a_recipe_fits_its_minibatches_to_any_sizes(actions):
    for count, length in itertools.product((None, 1, 3, 20, 5000), (None, 1, 7, 24)):
        config = config_of(actions=actions, num_envs=count, rollout_steps=length)
        assert config.batch_size % config.minibatches == 0


@pytest.mark.slow
def test_with_no_flags_an_inventory_in_raw_units_earns_what_the_textbook_rule_does():
    task = runpy.run_path(str(EXPERIMENTS / "scores/operations.py"))["Inventory"]()
    result = ecppo.train(task, steps=100_000, seed=7, progress=False)
    assert result.recent_return() > 0.9 * task.best_rule(episodes=100)[1]


@pytest.mark.parametrize("steps", [3200, 30_000, 50_000, 204_799, 500_000, 1e6])
@pytest.mark.parametrize(
    ("actions", "given"),
    [(VECTOR, {}), (CHOICE, {}), (CHOICE, {"memory": "gru"}), (CHOICE, {"agent": "pqn"})],
)
def test_any_budget_gets_a_hundred_updates_and_a_large_one_its_whole_sizes(steps, actions, given):
    config, whole = (config_of(VECTOR, actions, steps=n, **given) for n in (steps, 1e8))
    assert config.updates >= 100
    assert config.updates < 200 or config.batch_size == whole.batch_size
    assert config.batch_size // config.minibatches >= 32


@pytest.mark.parametrize(
    ("actions", "epochs"), [(VECTOR, 12), (CHOICE, 12), (spaces.Box(-1, 1, (2,)), 24)]
)
def test_a_small_budget_gets_many_epochs_only_together_with_layer_norm(actions, epochs):
    small = config_of(VECTOR, actions, steps=5e4)
    assert small.epochs == epochs and small.layer_norm and small.recompute_advantages
    for given in ({"steps": 1e5}, {"memory": "gru"}, {"agent": "optimistic"}, {"num_envs": 64}):
        assert config_of(VECTOR, actions, **{"steps": 5e4} | given).epochs <= 10
