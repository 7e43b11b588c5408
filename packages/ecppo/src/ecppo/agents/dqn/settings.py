"""The settings of DQN."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from annotated_types import Ge, Le

from ecppo.agents.off_policy.settings import OffPolicySettings
from ecppo.config.declaration import NonNegative, Share, Whole, setting
from ecppo.core.spaces import Spaces


@dataclass(frozen=True, kw_only=True)
class DqnSettings(OffPolicySettings):
    """DQN"""

    n_step: Annotated[Whole, Ge(1), Le(1000)] = setting(
        3, "Rewards in a Double-Q member's target before it bootstraps."
    )
    prior_scale: NonNegative = setting(
        0.1, "The deviation of each Double-Q member's frozen prior network.", role="traced"
    )
    explorers: Annotated[Whole, Ge(0), Le(1000)] = setting(
        8, "Further members, which follow the plain operator and only explore.", shapes_policy=True
    )
    explorer_prior_scale: NonNegative = setting(
        0.3, "The deviation of each explorer's prior network.", role="traced"
    )
    explorer_polyak: Share = setting(0.15, "τ of the explorers' target networks.", role="traced")
    network: Literal["cnn"] | None = setting(
        None, "cnn gives all members one convolutional encoder of images.", shapes_policy=True
    )

    @property
    def keeps_bytes(self) -> bool:
        return self.network == "cnn" and not self.normalize_observations

    def defaults_for(self, spaces: Spaces | None) -> dict[str, Any]:
        return super().defaults_for(spaces) | {
            "hidden": (128, 128) if self.network is None else (64,),
            "minibatch_size": 64,
            "polyak": 0.15,
            "random_steps": min(self.steps // 10, 500),
            "normalize_observations": self.network is None,
        }
