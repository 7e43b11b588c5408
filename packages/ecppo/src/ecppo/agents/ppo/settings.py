"""The declared defaults of PPO and ECPPO are those of Table 1 in the paper's supplement."""

import math
from dataclasses import dataclass
from typing import Any

from ecppo.agents.ppo.recipes import (
    FOR_FEW_ACTIONS,
    FOR_SEVERAL_ACTIONS,
    FOR_SMALL_BUDGETS,
    LARGE_BUDGET,
    RECIPES,
    SMALL_BUDGET,
    SMALL_UPDATE,
    STANDARDISED,
    Recipe,
    recipe_for,
)
from ecppo.config.declaration import NonNegative, Number, Positive, Share, Switch, Text, setting
from ecppo.core.distributions import Gaussian
from ecppo.core.spaces import Spaces
from ecppo.errors import UsageError
from ecppo.learning.settings import LaplaceSettings, power_of_two

_SIGMOID = ("schedule", "sigmoid")
_STEPS_PER_UPDATE, _SHORTEST_ROLLOUT, _LONGEST_ROLLOUT = 2048, 32, 128
# The critic's unit is the largest return. A prior of that size would swamp the advantages.
_PRIOR_SCALE = 0.1


@dataclass(frozen=True, kw_only=True)
class PpoSettings(LaplaceSettings):
    """PPO"""

    recipe: Recipe = setting(
        "auto",
        "The set of defaults. auto lets the spaces choose, and is none under the paper preset.",
        role="host",
    )
    clip: Positive = setting(
        0.2, "c: the clip range of the policy ratio, before φ scales it.", role="traced"
    )
    value_clip: Switch = setting(
        False,
        "Also clip each update's change of a value to c, which makes large values slow to learn. "
        "Off, except under the paper preset.",
        varies=True,
    )
    value_lambda: Share | None = setting(
        None, "If set, λ of the critic's targets, while gae_lambda is the policy's.", role="traced"
    )
    recompute_advantages: Switch = setting(
        False, "Estimate the advantages again before each epoch, with the critic as it is then."
    )
    initial_std: Positive = setting(
        1.0, "The standard deviation that continuous actions start with.", role="traced"
    )
    entropy_weight: NonNegative = setting(0.01, "The weight of the entropy bonus.", role="traced")
    final_entropy_weight: NonNegative | None = setting(
        None, "If set, the entropy weight moves linearly to this over the budget.", role="traced"
    )
    value_weight: NonNegative = setting(0.5, "The weight of the value loss.", role="traced")
    target_kl: Positive | None = setting(
        None,
        "If set, an update ends at the first minibatch whose KL estimate is past 1.5 times this.",
        role="traced",
    )
    schedule: Text = setting(
        "constant",
        "φ: constant, sigmoid or module:name; else the agent's own.",
        built_in=("constant", "sigmoid"),
        varies=True,
    )
    phi_low: Positive = setting(0.5, "φ at great uncertainty.", role="traced", needs=_SIGMOID)
    phi_high: Positive = setting(
        2.0, "The bound that φ nears at no uncertainty.", role="traced", needs=_SIGMOID
    )
    phi_slope: NonNegative = setting(15.0, "How steeply φ falls.", role="traced", needs=_SIGMOID)
    phi_midpoint: Number = setting(
        0.3, "The uncertainty at which φ is half-way.", role="traced", needs=_SIGMOID
    )
    extra_loss: Text | None = setting(
        None,
        "module:name of an ExtraLoss or a function, whose result is added to PPO's loss.",
        built_in=(),
    )

    def defaults_for(self, spaces: Spaces | None) -> dict[str, Any]:
        defaults = super().defaults_for(spaces)
        defaults["scale_values"] &= not self.value_clip
        if self.preset == "paper":
            activation = "leaky_relu" if self.critic == "laplace" else "relu"
            defaults |= {"recipe": "none", "value_clip": True, "activation": activation}
        if spaces is None:
            return defaults
        defaults.setdefault("recipe", recipe_for(spaces, is_convolved=self.network == "cnn"))
        name = defaults["recipe"] if self.recipe == "auto" else self.recipe
        if name == "none":
            return defaults
        return self._fitted_to_budget(defaults | self._drop_unsuited(self._recipe(name, spaces)))

    def unused(self, spaces: Spaces | None = None) -> dict[str, str]:
        is_discrete = spaces is not None and not isinstance(spaces.actions, Gaussian)
        return super().unused(spaces) | (
            {"initial_std": "on discrete actions"} if is_discrete else {}
        )

    def check(self) -> None:
        super().check()
        if self.phi_high < self.phi_low:
            raise UsageError(
                f"phi_high ({self.phi_high}) must not be below phi_low ({self.phi_low}): "
                "φ falls as uncertainty grows."
            )
        if self.recompute_advantages and (self.network == "cnn" or self.memory is not None):
            raise UsageError(
                "recompute_advantages works without cnn and memory only; leave out either."
            )

    def _recipe(self, name: str, spaces: Spaces) -> dict[str, Any]:
        """Return a recipe, with the values that follow from the sizes and the critic."""
        recipe = dict(RECIPES[name])
        if name == "continuous" and spaces.actions.size <= 2 and self.steps >= LARGE_BUDGET:
            recipe |= FOR_FEW_ACTIONS
        if name == "discrete" and self.critic != "point":
            del recipe["layer_norm"]  # It makes far states look like near ones, to an uncertainty.
        if name in ("continuous", "discrete") and self._reuses_steps:
            recipe |= FOR_SMALL_BUDGETS | (FOR_SEVERAL_ACTIONS if spaces.actions.size > 2 else {})
        # A power of two, so that the minibatches divide it.
        length = power_of_two(_STEPS_PER_UPDATE // self.num_envs)
        recipe.setdefault("rollout_steps", min(max(length, _SHORTEST_ROLLOUT), _LONGEST_ROLLOUT))
        if isinstance(spaces.actions, Gaussian) and self.scale_actions:
            # Few actions need wide noise to search, and many need less to stay coordinated.
            recipe["initial_std"] = round(min(max(3.5 / spaces.actions.size, 0.5), 1.0), 2)
        if self.critic == "ensemble":
            recipe["prior_scale"] = _PRIOR_SCALE
        return recipe

    @property
    def _reuses_steps(self) -> bool:
        is_small = self.steps < SMALL_BUDGET and self.batch_size <= SMALL_UPDATE
        return is_small and self.network is None

    def _drop_unsuited(self, recipe: dict[str, Any]) -> dict[str, Any]:
        """Leave out of a recipe what does not suit the networks or the value's unit."""
        recipe["minibatches"] = math.gcd(recipe["minibatches"], self.batch_size)
        unsuited: list[str] = []
        if self.memory is not None:  # Its gradient spans a rollout, and a minibatch whole ones.
            unsuited += recipe.keys() - {*STANDARDISED, "initial_std"}
        if self.network is not None:  # It scales its own inputs, and may have a torso.
            unsuited += [*STANDARDISED, "recompute_advantages"]
        if self.has_own_network:
            unsuited += ["layer_norm", "hidden"]
        elif self.network == "cnn" and "hidden" in recipe:
            recipe["hidden"] = (64,)
        if not self.scale_values:
            unsuited += ["prior_scale", "value_weight"]
        return {name: value for name, value in recipe.items() if name not in unsuited}
