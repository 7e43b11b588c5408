"""The defaults of PPO and ECPPO, which depend on a task's spaces and never on its name.

docs/results/returns.md says what each was chosen for. All else is as in `settings.py`.
"""

import math
from collections.abc import Mapping
from typing import Any

from ecppo.config.limits import MAX_METRIC_ROWS
from ecppo.config.settings import FilledConfig
from ecppo.core.distributions import Gaussian
from ecppo.core.spaces import Spaces

_STANDARDISED = {"normalize_observations": True, "keep_sparse": True}
_DISCRETE = _STANDARDISED | {"layer_norm": True, "minibatches": 8, "learning_rate": 0.004}
RECIPES: dict[str, dict[str, Any]] = {
    "continuous": {
        "normalize_observations": True,
        "num_envs": 16,
        "rollout_steps": 128,
        "epochs": 10,
        "minibatches": 16,
        "learning_rate": 0.001,
        "entropy_weight": 0.003,
        "final_entropy_weight": 0.0,
        "recompute_advantages": True,
    },
    "discrete": _DISCRETE | {"epochs": 4, "entropy_weight": 0.01, "final_entropy_weight": 0.0},
    "planes": _DISCRETE
    | {
        "hidden": (128, 128),
        "epochs": 2,
        "gae_lambda": 0.65,
        "value_lambda": 0.95,
        "entropy_weight": 0.1,
        "final_entropy_weight": 0.0,
        "value_weight": 5.0,
    },
    "codes": _DISCRETE
    | {
        "hidden": (128, 128),
        "epochs": 8,
        "minibatches": 4,
        "learning_rate": 0.003,
        "entropy_weight": 0.02,
        "gae_lambda": 0.9,
        "value_lambda": 0.95,
    },
}

# Many places of a maze look alike from within. A critic confuses them, and a policy that trusts it
# over a far reward learns to stare at what looks promising.
_FAR_SIGHTED = {"epochs": 4, "minibatches": 16, "gae_lambda": 0.98, "value_lambda": None}

_STEPS_PER_UPDATE = 2048
_SHORTEST_ROLLOUT = 32
# From this side on, an image is a picture and no board.
_PICTURE_SIDE = 16
# The critic's unit is the largest return. A prior of that size would drown the advantages.
_PRIOR_SCALE = 0.1

# The first of each pair comes with the recipe's second, and not with a value of the user's.
_FOLLOWERS = {
    "final_entropy_weight": "entropy_weight",
    "value_lambda": "gae_lambda",
    "keep_sparse": "normalize_observations",
}
_NONE_IS_A_VALUE = ("final_entropy_weight", "value_lambda")
_NEW_SINCE_0_2 = ("initial_std", "recompute_advantages")


def with_recipe(
    requested: Mapping[str, Any], draft: FilledConfig, spaces: Spaces, copies: int | None = None
) -> dict[str, Any]:
    """`requested`, with the recipe's value wherever it is silent.

    Args:
        requested: The settings that were given.
        draft: Those settings, filled in without a recipe.
        spaces: The task's.
        copies: The number of copies, if the environment fixes it.
    """
    if not follows_a_recipe(draft):
        return dict(requested)
    given = {k: v for k, v in requested.items() if v is not None or k in _NONE_IS_A_VALUE}
    recipe = _fitted_to_the_parts(_recipe(draft, spaces), draft)
    if copies is not None:
        recipe.pop("num_envs", None)
    recipe = {k: v for k, v in recipe.items() if _FOLLOWERS.get(k) not in given}
    if recipe.keys() - _NEW_SINCE_0_2 <= given.keys():  # A whole recipe of the user's own.
        return dict(requested)
    return {**requested, **_fitted_to_the_sizes(recipe, given, draft), **given}


def follows_a_recipe(config: FilledConfig) -> bool:
    return config.defaults != "0.2" and config.agent != "pqn"


def kind_of(spaces: Spaces) -> str:
    """The name of its recipe."""
    if isinstance(spaces.actions, Gaussian):
        return "continuous"
    largest = max(spaces.encoded_shapes(), key=math.prod)
    if len(largest) < 3 or _side(largest) < 3:
        return "discrete"
    return "codes" if spaces.holds_integers and _side(largest) < _PICTURE_SIDE else "planes"


def _recipe(config: FilledConfig, spaces: Spaces) -> dict[str, Any]:
    pictures = [s for s in spaces.encoded_shapes() if len(s) > 1 and _side(s) >= _PICTURE_SIDE]
    if config.network == "cnn" and pictures:
        return {}
    recipe = dict(RECIPES[kind := kind_of(spaces)])
    if kind == "discrete" and config.critic != "point":
        del recipe["layer_norm"]  # It makes far states look like near ones, to an uncertainty.
    if kind == "codes" and config.optimism is not None:
        recipe |= _FAR_SIGHTED
    elif not isinstance(spaces.actions, Gaussian):
        # A power of two, so that the minibatches divide it.
        length = 2 ** int(math.log2(_STEPS_PER_UPDATE / config.num_envs))
        recipe["rollout_steps"] = min(max(length, _SHORTEST_ROLLOUT), config.rollout_steps)
    elif config.scale_actions:  # Few actions need wide noise to search, and many would flail.
        recipe["initial_std"] = round(min(max(3.5 / spaces.actions.size, 0.5), 1.0), 2)
    if config.critic == "ensemble":
        recipe["prior_scale"] = _PRIOR_SCALE
    return recipe


def _fitted_to_the_parts(recipe: dict[str, Any], config: FilledConfig) -> dict[str, Any]:
    unsuited: list[str] = []
    if config.memory is not None:  # Its gradient spans a rollout, and its minibatches are copies.
        recipe = {k: v for k, v in recipe.items() if k in (*_STANDARDISED, "initial_std")}
    if config.network is not None:  # It scales its own inputs, and may have a torso.
        unsuited += [*_STANDARDISED, "recompute_advantages"]
    if config.network not in (None, "cnn"):
        unsuited += ["layer_norm", "hidden"]
    elif config.network == "cnn" and "hidden" in recipe:
        recipe["hidden"] = (64,)
    if not config.scale_values:
        unsuited += ["prior_scale", "value_weight"]
    return {name: value for name, value in recipe.items() if name not in unsuited}


def _fitted_to_the_sizes(
    recipe: dict[str, Any], given: Mapping[str, Any], draft: FilledConfig
) -> dict[str, Any]:
    """Sizes that work beside the declared defaults must work beside the recipe's too."""
    copies, length = (
        getattr(draft, name) if name in given else recipe.get(name, getattr(draft, name))
        for name in ("num_envs", "rollout_steps")
    )
    batch = copies * length
    is_cut_unevenly = "minibatches" in given and batch % draft.minibatches
    if is_cut_unevenly or draft.steps // batch * draft.seeds > MAX_METRIC_ROWS:
        recipe = {k: v for k, v in recipe.items() if k not in ("num_envs", "rollout_steps")}
        batch = draft.batch_size
    if "minibatches" in recipe:
        recipe["minibatches"] = math.gcd(recipe["minibatches"], batch)
    return recipe


def _side(shape: list[int]) -> int:
    """An image's shorter side, wherever its channels are."""
    return sorted(shape)[-2]
