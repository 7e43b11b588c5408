"""PPO's recipes are sets of defaults that depend on a task's spaces, and never on its name.

docs/results/returns.md says what each was chosen for.
"""

import math
from typing import Any, Literal

from ecppo.core.distributions import Gaussian
from ecppo.core.spaces import Spaces

Recipe = Literal["auto", "none", "continuous", "discrete", "binary_grid", "integer_grid"]

STANDARDISED = {"normalize_observations": True, "keep_sparse": True}
_DISCRETE = STANDARDISED | {"layer_norm": True, "minibatches": 8, "learning_rate": 0.004}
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
    "binary_grid": _DISCRETE
    | {
        "hidden": (128, 128),
        "epochs": 2,
        "gae_lambda": 0.65,
        "value_lambda": 0.95,
        "entropy_weight": 0.1,
        "final_entropy_weight": 0.0,
        "value_weight": 5.0,
    },
    "integer_grid": _DISCRETE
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
# Many epochs on a rollout's few episodes fit their noise, such as where a hidden goal happened to
# be, and the policy narrows on that. One or two actions need no such reuse to be coordinated.
# Below this budget, so few gradient steps could not bring the policy's noise down.
LARGE_BUDGET = 400_000
FOR_FEW_ACTIONS = {"epochs": 4, "minibatches": 8, "entropy_weight": 0.03}
# Where steps are few, each is used often. Without LayerNorm, so many epochs ruin the policy.
SMALL_BUDGET, SMALL_UPDATE = 100_000, 512
FOR_SMALL_BUDGETS = {
    "epochs": 24,
    "learning_rate": 0.001,
    "gae_lambda": 0.8,
    "recompute_advantages": True,
    "layer_norm": True,
}
# With three actions or more, so many epochs narrow the policy before it has searched them.
FOR_SEVERAL_ACTIONS = {"epochs": 12, "entropy_weight": 0.01}

# From this side on, an image is a picture and no board.
_PICTURE_SIDE = 16


def recipe_for(spaces: Spaces, *, is_convolved: bool) -> str:
    shapes = spaces.encoded_shapes()
    if is_convolved and any(len(shape) > 1 and _side(shape) >= _PICTURE_SIDE for shape in shapes):
        return "none"
    if isinstance(spaces.actions, Gaussian):
        return "continuous"
    largest = max(shapes, key=math.prod)
    if len(largest) < 3 or _side(largest) < 3:
        return "discrete"
    is_board = spaces.holds_integers and _side(largest) < _PICTURE_SIDE
    return "integer_grid" if is_board else "binary_grid"


def _side(shape: list[int]) -> int:
    """Return an image's shorter side, wherever its channels are."""
    return sorted(shape)[-2]
