"""The settings of SAC."""

from dataclasses import dataclass
from typing import Any

from ecppo.agents.off_policy.settings import OffPolicySettings
from ecppo.config.declaration import Number, Positive, setting
from ecppo.core.spaces import Spaces

# The more actions, the further the later steps of an n-step return are from today's policy, and
# the more room the actor has to exploit the critics' errors.
_MANY_ACTIONS, _FOR_MANY_ACTIONS = 8, {"n_step": 1, "learning_rate": 0.0004}
# With one action, and the time to refine it, the critics must resolve small differences in value.
_AMPLE_STEPS, _FOR_ONE_ACTION = 10_000, {"n_step": 5, "target_entropy": -2.0}


@dataclass(frozen=True, kw_only=True)
class SacSettings(OffPolicySettings):
    """SAC"""

    pessimism: Number = setting(
        1.0, "The actor maximises the critics' mean less so many deviations.", role="traced"
    )
    target_entropy: Number = setting(
        -0.5, "The entropy per action that the temperature is tuned towards.", role="traced"
    )
    initial_temperature: Positive = setting(
        0.01, "α: the first weight of the entropy, in the critics' unit.", role="traced"
    )

    def defaults_for(self, spaces: Spaces | None) -> dict[str, Any]:
        actions = 2 if spaces is None else spaces.actions.size
        defaults = super().defaults_for(spaces) | {
            "hidden": (128, 128),
            "random_steps": min(self.steps // 10, 5000 if actions == 1 else 1000),
            "scale_actions": True,
        }
        if actions == 1 and self.steps >= _AMPLE_STEPS:
            return defaults | _FOR_ONE_ACTION
        return defaults | (_FOR_MANY_ACTIONS if actions >= _MANY_ACTIONS else {})
