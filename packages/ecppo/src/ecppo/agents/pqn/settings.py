"""PQN adds these settings."""

from dataclasses import dataclass
from typing import Any, Literal

from ecppo.config.declaration import Share, Switch, setting
from ecppo.core.spaces import Spaces
from ecppo.errors import UsageError
from ecppo.learning.settings import OnPolicySettings


@dataclass(frozen=True, kw_only=True)
class PqnSettings(OnPolicySettings):
    """PQN"""

    final_epsilon: Share = setting(
        0.005, "The chance of a random action, once ε has fallen.", role="traced"
    )
    epsilon_span: Share = setting(
        0.9, "The share of the budget over which ε falls from 1.", role="traced"
    )
    epsilon_decay: Literal["linear", "geometric"] = setting(
        "geometric", "Whether ε falls by equal steps or by equal factors."
    )
    double_q: Switch = setting(False, "Back each head up at the action that the next head prefers.")
    thompson: Switch = setting(
        False, "In training, each environment follows one head, and not their mean."
    )

    def defaults_for(self, spaces: Spaces | None) -> dict[str, Any]:
        is_convolved = self.network == "cnn"
        defaults = super().defaults_for(spaces) | {
            "num_envs": 128,
            "rollout_steps": 32,
            "minibatches": 16,
            "epochs": 2,
            "learning_rate": 0.0015,
            "gae_lambda": 0.8,
            "max_grad_norm": 10.0,
            "layer_norm": not self.has_own_network,
            "hidden": () if is_convolved else (128, 128),
            # Heads that share an encoder cost little.
            "critic": "ensemble" if is_convolved else "point",
            "normalize_observations": not is_convolved,
            "keep_sparse": True,
        }
        return defaults if spaces is None else self._fitted_to_budget(defaults)

    def check(self) -> None:
        super().check()
        if self.critic not in ("point", "ensemble"):
            raise UsageError(f"pqn takes the critic point or ensemble, not {self.critic}.")
        for name in ("double_q", "thompson"):
            if getattr(self, name) and (self.critic != "ensemble" or self.ensemble_size < 2):
                raise UsageError(f"{name} needs several heads; set critic to ensemble.")
