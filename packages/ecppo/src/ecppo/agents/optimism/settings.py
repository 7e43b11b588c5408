"""The settings of PPO with scouts."""

from dataclasses import dataclass
from typing import Any

from ecppo.agents.ppo.settings import PpoSettings
from ecppo.config.declaration import NonNegative, Positive, Share, setting
from ecppo.core.spaces import Spaces

# Many places of a maze look alike from within. A critic confuses them, and a policy that trusts it
# over a far reward learns to stare at what looks promising.
_FOR_MAZES = {
    "rollout_steps": 128,
    "epochs": 4,
    "minibatches": 16,
    "gae_lambda": 0.98,
    "value_lambda": None,
}


@dataclass(frozen=True, kw_only=True)
class OptimisticSettings(PpoSettings):
    """Scouts"""

    optimism: NonNegative = setting(
        10.0,
        "κ: scouts play κ / (κ + 150) of the environments while returns rise, κ / (κ + 30) while "
        "they are stuck, and κ / (κ + 10/3) while they show nothing. Setting it gives ppo, "
        "ensemble and laplace scouts too.",
        role="traced",
    )
    optimism_until: Share = setting(
        0.75, "The share of the budget after which no scout begins an episode.", role="traced"
    )
    optimism_patience: Positive = setting(
        20.0,
        "The fewest updates without progress after which returns count as stuck.",
        role="traced",
    )
    optimism_entropy: NonNegative = setting(
        0.05, "What is added to the scouts' entropy weight of 0.05.", role="traced"
    )

    def defaults_for(self, spaces: Spaces | None) -> dict[str, Any]:
        without_a_recipe = {
            "learning_rate": 0.003,
            "normalize_observations": self.network != "cnn",
            "keep_sparse": True,
        }
        # Self-imitation measures in the value's unit, so the paper preset must not turn that off.
        unit = {
            "value_clip": False,
            "scale_values": not (self.value_clip or self.normalize_rewards),
        }
        return without_a_recipe | super().defaults_for(spaces) | unit

    @property
    def _reuses_steps(self) -> bool:
        return False  # A search needs the long traces that a small budget's recipe gives up.

    def _recipe(self, name: str, spaces: Spaces) -> dict[str, Any]:
        return super()._recipe(name, spaces) | (_FOR_MAZES if name == "integer_grid" else {})
