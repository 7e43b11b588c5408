"""The settings of an agent that starts from a log."""

import math
from dataclasses import dataclass
from typing import Any

from scipy.special import chdtri

from ecppo.agents.dqn.settings import DqnSettings
from ecppo.agents.off_policy.settings import OffPolicySettings
from ecppo.agents.sac.settings import AMPLE_STEPS, SacSettings
from ecppo.config.declaration import NonNegative, Positive, setting
from ecppo.config.logs import LogSettings, is_offline
from ecppo.core.spaces import Spaces
from ecppo.errors import UsageError

# A log is fed to the buffer in chunks of so many rows, each of which may need a closing row.
CHUNK = 256
_FEWEST_STEPS, _MOST_STEPS = 2000, 20_000
# A Gaussian lies past three deviations so rarely.
RARE, _ENOUGH_ROWS = 0.0027, 5000
# Where a small error can end the episode, the critics' errors cost more than their slopes earn.
_WHERE_EPISODES_END = 0.4
# A log's rows all count alike, and the band around the logger is the critics' caution.
_SAC_WITHIN_A_BAND = {
    "favour_recent": False,
    "final_learning_share": 0.1,
    "target_entropy": -0.5,
    "pessimism": 1.0,
    "target_pessimism": 0.0,
    "weight_decay": 0.0,
    "entropy_backup": False,
    "noise_correlation": 0.0,
}


@dataclass(frozen=True, kw_only=True)
class FromLogSettings(LogSettings, OffPolicySettings):
    """SAC and DQN with a log"""

    reach: Positive = setting(
        2.0,
        "How far the policy may go from the logger: so many of its deviations, or for discrete "
        "actions down to exp(-reach² / 2) of its likeliest action's probability.",
        shapes_policy=True,
        varies=True,
    )
    release_steps: NonNegative = setting(
        5000.0,
        "Environment steps over which that limit is lifted; a quarter of the budget, up to 10,000.",
        role="traced",
        varies=True,
    )

    def defaults_for(self, spaces: Spaces | None) -> dict[str, Any]:
        defaults = super().defaults_for(spaces) | {
            "release_steps": 0.0 if is_offline(self) else float(min(self.steps // 4, 10_000)),
            "random_steps": 200,
        }
        if spaces is None:
            return defaults
        logged = _with_closing_rows(spaces.logged.rows)
        if not is_offline(self):
            return defaults | {"buffer_size": defaults["buffer_size"] + logged}
        steps = min(max(spaces.logged.rows // 100 * 100, _FEWEST_STEPS), _MOST_STEPS)
        return defaults | {"buffer_size": logged, "steps": steps}

    def for_pretraining(self) -> dict[str, Any]:
        online = "buffer_size", "release_steps", "replay_ratio"
        return {name: x for name, x in super().for_pretraining().items() if name not in online}

    def require_room(self, logged_rows: int) -> None:
        if self.buffer_size < (needed := _with_closing_rows(logged_rows)):
            raise UsageError(f"buffer_size must hold the log: give {needed:,} or leave it out.")


@dataclass(frozen=True, kw_only=True)
class SacFromLogSettings(FromLogSettings, SacSettings):
    """SAC with a log"""

    def defaults_for(self, spaces: Spaces | None) -> dict[str, Any]:
        defaults = super().defaults_for(spaces) | _SAC_WITHIN_A_BAND
        defaults["n_step"] = defaults.get("n_step") or 3
        if spaces is None:
            return defaults
        if (size := spaces.actions.size) == 1 and self.steps >= AMPLE_STEPS:
            defaults["target_entropy"] = -2.0
        # The band's corner is then as far from the logger's mean as its rarest actions are.
        reach = math.sqrt(chdtri(size, RARE) / size * min(spaces.logged.rows / _ENOUGH_ROWS, 1))
        reach *= _WHERE_EPISODES_END if spaces.logged.terminations else 1
        return defaults | ({"reach": round(reach, 2)} if reach else {})


@dataclass(frozen=True, kw_only=True)
class DqnFromLogSettings(FromLogSettings, DqnSettings):
    """DQN with a log"""

    pessimism: NonNegative = setting(
        2.0,
        "The policy leaves the logger's action for a mean gain above so many deviations.",
        shapes_policy=True,
    )

    def defaults_for(self, spaces: Spaces | None) -> dict[str, Any]:
        return super().defaults_for(spaces) | {"explorers": 0, "reach": 2.5, "polyak": 0.03}

    def unused(self, spaces: Spaces | None = None) -> dict[str, str]:
        return super().unused(spaces) | {"network": "with a log"}


def _with_closing_rows(rows: int) -> int:
    return rows + rows // CHUNK + 1
