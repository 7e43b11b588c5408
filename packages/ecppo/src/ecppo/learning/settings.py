"""These settings are for agents that learn from fresh rollouts, and for their critics."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from ecppo.config.declaration import (
    Count,
    Members,
    NonNegative,
    Positive,
    Share,
    Switch,
    Text,
    Width,
    setting,
)
from ecppo.config.settings import NetworkSettings
from ecppo.core.spaces import Spaces
from ecppo.errors import UsageError

MAX_OPTIMISER_STEPS = 2**20
_FEWEST_UPDATES, _SMALLEST_BATCH, _SHORTEST_ROLLOUT, _SMALLEST_MINIBATCH = 100, 32, 16, 64
_ENSEMBLE, _LAPLACE = ("critic", "ensemble"), ("critic", "laplace")


@dataclass(frozen=True, kw_only=True)
class OnPolicySettings(NetworkSettings):
    """PPO and PQN"""

    epochs: Count = setting(4, "Passes over each rollout.")
    minibatches: Count = setting(8, "Minibatches per pass; must divide the steps per update.")
    gae_lambda: Share = setting(
        0.95, "λ of generalised advantage estimation, or of Q(λ).", role="traced"
    )
    anneal_learning_rate: Switch = setting(
        True, "Lower the learning rate linearly to 0 over the budget, once per update."
    )
    max_grad_norm: Positive = setting(
        0.5, "One bound on the gradient norm of actor and critic together.", role="traced"
    )
    adam_eps: Positive = setting(1e-5, "Adam's ε.", role="traced", needs=("optimizer", None))
    optimizer: Text | None = setting(
        None,
        "module:name of a function from a learning rate to an optax optimiser; else Adam.",
        built_in=(),
    )
    normalize_observations: Switch = setting(
        False,
        "Standardise observations by their running mean and variance.",
        shapes_policy=True,
        varies=True,
    )
    keep_sparse: Switch = setting(
        False,
        "When standardising, leave alone the features that are always 0 or 1, and move the "
        "statistics only between rollouts.",
        shapes_policy=True,
        varies=True,
    )
    normalize_rewards: Switch = setting(
        False,
        "Divide rewards by the running deviation of the discounted return.",
        shapes_policy=True,
    )
    scale_values: Switch = setting(
        True,
        "Let the critic learn in units of the largest discounted return, or for Q-values the "
        "largest reward. Values are still reported in the reward's units. On, except with "
        "value_clip, normalize_rewards or the paper preset.",
        shapes_policy=True,
        varies=True,
    )
    layer_norm: Switch = setting(
        False, "LayerNorm before each activation of the built-in networks.", shapes_policy=True
    )
    network: Text | None = setting(
        None,
        "cnn for images, or module:name of a function from a number of outputs to a flax module.",
        shapes_policy=True,
        built_in=("cnn",),
    )
    memory: Literal["gru"] | None = setting(
        None, "A recurrent state, which actor and critics share.", shapes_policy=True
    )
    memory_size: Width = setting(
        64, "Units of the recurrent state.", shapes_policy=True, needs=("memory", "gru")
    )
    critic: Text = setting(
        "point",
        "point, ensemble, laplace or module:name; else the agent's own.",
        shapes_policy=True,
        built_in=("point", "ensemble", "laplace"),
        varies=True,
    )
    ensemble_size: Members = setting(
        5, "Value networks in the ensemble.", shapes_policy=True, needs=_ENSEMBLE
    )
    prior_scale: NonNegative = setting(
        1.0,
        "β: the weight of each member's frozen prior network.",
        role="traced",
        shapes_policy=True,
        needs=_ENSEMBLE,
    )
    intrinsic_reward: Text | None = setting(
        None,
        "module:name of an IntrinsicReward or a function, whose result is added to the rewards "
        "that are learned from.",
        built_in=(),
    )

    @property
    def keeps_bytes(self) -> bool:
        return self.network == "cnn" and not self.normalize_observations

    @property
    def has_own_network(self) -> bool:
        return self.network not in (None, "cnn")

    def defaults_for(self, spaces: Spaces | None) -> dict[str, Any]:
        return super().defaults_for(spaces) | {
            "one_hot_parts": not self.has_own_network,  # It may embed them.
            "scale_values": not (self.preset or self.normalize_rewards),
        }

    def _fitted_to_budget(self, defaults: dict[str, Any]) -> dict[str, Any]:
        """Shrink the sizes of an update, in powers of two, until the budget holds a hundred."""
        envs, length, minibatches = (
            defaults.get(name, getattr(OnPolicySettings, name))
            for name in ("num_envs", "rollout_steps", "minibatches")
        )
        most = power_of_two(max(self.steps // _FEWEST_UPDATES, _SMALLEST_BATCH))
        if most >= max(envs, self.num_envs) * length:
            return defaults
        minibatches = min(minibatches, power_of_two(self.batch_size // _SMALLEST_MINIBATCH))
        return defaults | {
            "num_envs": min(envs, power_of_two(most // length)),
            "rollout_steps": min(
                length, max(power_of_two(most // self.num_envs), _SHORTEST_ROLLOUT)
            ),
            # With a memory, a minibatch holds whole sequences.
            "minibatches": math.gcd(minibatches, self.num_envs if self.memory else self.batch_size),
        }

    def check(self) -> None:
        super().check()
        if self.scale_values and self.normalize_rewards:
            raise UsageError(
                "scale_values and normalize_rewards both rescale rewards; turn off either."
            )
        if self.layer_norm and self.has_own_network:
            raise UsageError(
                "layer_norm is for the built-in networks; put nn.LayerNorm in your own."
            )
        if self.memory is not None and self.has_own_network:
            raise UsageError("memory works with the built-in networks only; leave out either.")
        if self.epochs * self.minibatches > MAX_OPTIMISER_STEPS:
            raise UsageError(
                f"epochs × minibatches = {self.epochs * self.minibatches:,} is past the limit of "
                f"{MAX_OPTIMISER_STEPS:,} optimiser steps per update; lower either."
            )

    def check_sizes(self) -> None:
        super().check_sizes()
        if self.batch_size % self.minibatches:
            raise UsageError(
                f"minibatches must divide num_envs × rollout_steps = {self.batch_size:,}, and "
                f"{self.minibatches} does not."
            )
        if self.memory is not None and self.num_envs % self.minibatches:
            raise UsageError(
                "with memory a minibatch holds whole sequences, so minibatches must divide "
                f"num_envs = {self.num_envs}, and {self.minibatches} does not."
            )


@dataclass(frozen=True, kw_only=True)
class LaplaceSettings(OnPolicySettings):
    """The Laplace critic"""

    laplace_draws: Members = setting(
        5, "Posterior samples of the Laplace critic.", shapes_policy=True, needs=_LAPLACE
    )
    laplace_prior_scale: Positive = setting(
        2.0, "Λ: the scale of the prior over weights.", role="traced", needs=_LAPLACE
    )
    laplace_alpha: Share = setting(
        0.01, "α: how quickly the precision forgets.", role="traced", needs=_LAPLACE
    )
    laplace_sigma: Positive = setting(
        0.1,
        "σ: the likelihood's scale, relative to the mean squared value.",
        role="traced",
        needs=_LAPLACE,
    )
    laplace_fixed_sigma: Switch = setting(
        False, "Use σ as it is, not times the mean squared value.", needs=_LAPLACE
    )
    laplace_redraw: Switch = setting(
        False, "Draw new posterior noise for each rollout, not once per run.", needs=_LAPLACE
    )


def power_of_two(number: int) -> int:
    """Round down to a power of two, which is at least 1."""
    return 1 << max(number.bit_length() - 1, 0)
