"""The settings of SAC."""

from dataclasses import dataclass
from typing import Annotated, Any

from annotated_types import Ge, Le

from ecppo.agents.off_policy.settings import OffPolicySettings
from ecppo.config.declaration import NonNegative, Number, Positive, Share, Switch, Whole, setting
from ecppo.core.spaces import Spaces

# The more actions, the further the later steps of an n-step return are from today's policy, and
# the more room the actor has to exploit the critics' errors.
_SEVERAL_ACTIONS, _MANY_ACTIONS = 4, 8
_FOR_MANY_ACTIONS = {"n_step": 1, "learning_rate": 0.0004, "weight_decay": 0.3}
# One action leaves little such room, and caution would only keep it from a sparse reward.
_FOR_ONE_ACTION = {"pessimism": 0.0, "noise_correlation": 0.9}
# With the time to refine it, longer returns resolve small differences in value.
AMPLE_STEPS, _TO_REFINE_ONE_ACTION = 10_000, {"n_step": 5}


@dataclass(frozen=True, kw_only=True)
class SacSettings(OffPolicySettings):
    """SAC"""

    n_step: Annotated[Whole, Ge(1), Le(1000)] | None = setting(
        3,
        "Rewards in a target before it bootstraps. None is 1, and 3 once an episode terminates.",
        varies=True,
    )
    pessimism: Number = setting(
        1.0,
        "The actor maximises the critics' mean less so many deviations.",
        role="traced",
        varies=True,
    )
    target_pessimism: Number = setting(
        0.4,
        "Once an episode has terminated, each backup is lowered by so many deviations.",
        role="traced",
    )
    weight_decay: NonNegative = setting(
        0.1,
        "The critics' matrices shrink by so many learning rates in each step.",
        role="traced",
        varies=True,
    )
    target_entropy: Number = setting(
        -0.25, "The entropy per action that the temperature is tuned towards.", role="traced"
    )
    entropy_backup: Switch = setting(True, "The critics back up the entropy above that target too.")
    initial_temperature: Positive = setting(
        0.01, "α: the first weight of the entropy, in the critics' unit.", role="traced"
    )
    noise_correlation: Share = setting(
        0.0,
        "The correlation of the exploring noise from one step to the next.",
        role="traced",
        varies=True,
    )

    def defaults_for(self, spaces: Spaces | None) -> dict[str, Any]:
        actions = 2 if spaces is None else spaces.actions.size
        defaults = super().defaults_for(spaces) | {
            "hidden": (128, 128),
            "random_steps": min(self.steps // 10, 5000 if actions == 1 else 1000),
            "scale_actions": True,
            "favour_recent": True,
            "final_learning_share": 0.01,
        }
        if actions == 1:
            refining = _TO_REFINE_ONE_ACTION if self.steps >= AMPLE_STEPS else {}
            return defaults | _FOR_ONE_ACTION | refining
        if actions >= _MANY_ACTIONS:
            return defaults | _FOR_MANY_ACTIONS
        return defaults | ({"n_step": None} if actions >= _SEVERAL_ACTIONS else {})
