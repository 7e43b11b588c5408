"""These functions call a user's intrinsic reward, and hold it to its contract."""

from typing import Any

import jax
import jax.numpy as jnp

from ecppo.core.reductions import flat
from ecppo.errors import UsageError
from ecppo.kernels.keys import standard_keys
from ecppo.learning.additions import IntrinsicReward, Sizes, checked_array, checked_metrics
from ecppo.learning.state import Metrics
from ecppo.learning.trajectory import Trajectory
from ecppo.plugins import blame, require_same_arrays


def init_intrinsic_reward(reward: IntrinsicReward, sizes: Sizes, key: jax.Array) -> Any:
    with blame("the intrinsic_reward's init(sizes, key)"):
        return jax.tree.map(jnp.asarray, reward.init(sizes, standard_keys(key)))


def with_intrinsic_reward(
    reward: IntrinsicReward, state: Any, trajectory: Trajectory, key: jax.Array
) -> tuple[Any, Trajectory, Metrics]:
    """Add the intrinsic rewards to the trajectory's rewards, but not to its episode returns."""
    state, key = standard_keys((state, key))
    with blame("the intrinsic_reward"):
        result = reward.update(state, trajectory, key)
        if not (isinstance(result, tuple) and len(result) in (2, 3)):
            raise UsageError(
                "the intrinsic_reward's update must return (state, rewards) or (state, rewards, "
                "metrics)."
            )
        following = jax.tree.map(jnp.asarray, result[0])
    require_same_arrays(state, following, "the intrinsic_reward's state", "init", "update")
    rewards = checked_array("the intrinsic_reward", result[1], trajectory.rewards.shape)
    metrics = checked_metrics("intrinsic_reward", result[2] if result[2:] else {}, "intrinsic/")
    real = flat(trajectory.real)
    metrics["intrinsic_reward"] = flat(rewards).sum(where=real) / jnp.maximum(real.sum(), 1)
    # A NaN stays in its own metric, which ends the seed and tells whose it was.
    total = trajectory.rewards + jnp.where(trajectory.real & jnp.isfinite(rewards), rewards, 0.0)
    return following, trajectory._replace(rewards=total), metrics
