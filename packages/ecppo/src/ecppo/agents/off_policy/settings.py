"""The settings of an agent that learns from a replay buffer."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

from annotated_types import Ge, Le

from ecppo.config.declaration import Count, Members, Positive, Share, Switch, Whole, setting
from ecppo.config.settings import NetworkSettings
from ecppo.core.spaces import Spaces
from ecppo.errors import UsageError

MAX_STEPS = 10**9
MAX_DRAWN_ROWS = 2**24
_LARGEST_BUFFER, _LARGEST_BUFFER_BYTES = 2**20, 2**31


@dataclass(frozen=True, kw_only=True)
class OffPolicySettings(NetworkSettings):
    """SAC and DQN"""

    buffer_size: Annotated[Whole, Ge(1), Le(MAX_STEPS)] = setting(
        _LARGEST_BUFFER,
        "Rows of the replay buffer; else at least twice the budget, up to 2²⁰ rows or 2 GiB.",
        varies=True,
    )
    byte_replay: Switch = setting(
        False,
        "Keep observations in [0, 1] as bytes. On for one-hot observations and for such images.",
        varies=True,
    )
    replay_ratio: Positive = setting(1.0, "Gradient steps per environment step.", varies=True)
    minibatch_size: Count = setting(128, "Transitions in each gradient step.")
    random_steps: Annotated[Whole, Ge(0)] = setting(
        1000,
        "The first steps, in which an untrained agent acts at random and the learning rate rises.",
        varies=True,
    )
    favour_recent: Switch = setting(
        False,
        "Draw rows with a chance that rises linearly from the oldest to the newest.",
        varies=True,
    )
    final_learning_share: Share = setting(
        0.1, "The share of the learning rate that is left at the end.", role="traced", varies=True
    )
    polyak: Share = setting(
        0.01, "τ: the share by which a target network follows in each step.", role="traced"
    )
    ensemble_size: Members = setting(4, "Q-functions in the ensemble.", shapes_policy=True)
    layer_norm: Switch = setting(True, "LayerNorm before each activation.", shapes_policy=True)
    normalize_observations: Switch = setting(
        True,
        "Standardise observations, but for features that are always 0 or 1.",
        shapes_policy=True,
        varies=True,
    )

    @property
    def gradient_steps(self) -> int:
        """The number of gradient steps per update. It is even, for an actor that skips half."""
        return 2 * math.ceil(self.replay_ratio * self.batch_size / 2)

    def defaults_for(self, spaces: Spaces | None) -> dict[str, Any]:
        per_update = 50 if self.steps <= 200_000 else 250
        defaults = super().defaults_for(spaces) | {
            "num_envs": 1,
            "rollout_steps": max(per_update // self.num_envs, 16),
            "learning_rate": 0.001,
            "eval_episodes": 10,
        }
        if spaces is None:
            return defaults
        row = spaces.features * (1 if self.byte_replay or spaces.bytes_kept else 4)
        # A power of two, so that near budgets share a compilation.
        wanted = min(2 ** (2 * self.steps - 1).bit_length(), _LARGEST_BUFFER)
        return defaults | {
            "byte_replay": spaces.fits_bytes,
            "buffer_size": max(min(wanted, _LARGEST_BUFFER_BYTES // row), 1),
        }

    def check_sizes(self) -> None:
        super().check_sizes()
        if self.steps > MAX_STEPS:
            raise UsageError(f"steps is past a replay buffer's limit of {MAX_STEPS:,}; lower it.")
        if (drawn := self.gradient_steps * self.minibatch_size) > MAX_DRAWN_ROWS:
            raise UsageError(
                f"an update would draw {drawn:,} rows, past the limit of {MAX_DRAWN_ROWS:,}; lower "
                "replay_ratio, minibatch_size or rollout_steps."
            )
