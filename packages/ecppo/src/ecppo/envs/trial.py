"""`check_env`: a trial of a user's environment by random play."""

import warnings
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.envs.adapters.vector import Vector
from ecppo.envs.base import Environment, EnvOptions
from ecppo.envs.make import make_environment
from ecppo.errors import UsageError
from ecppo.plugins import blame

_CHECKED = ("observation", "reward", "final_observation")


def check_env(
    env: Any,
    *,
    env_args: Mapping[str, Any] | None = None,
    env_params: Mapping[str, Any] | None = None,
    steps: int = 200,
    action_mask: bool = False,
    num_envs: int = 7,
) -> None:
    """Say why `env` cannot be trained on, if it cannot.

    Besides the contract, which `train` checks too, this plays random actions in a few instances
    and looks for numbers that are not finite. It warns if the seed does not fix what happens.

    Args:
        env: Anything that `train` takes.
        env_args: As for `train`.
        env_params: As for `train`.
        steps: How many steps each environment plays.
        action_mask: Check the environment's masks, and play only what they allow.
        num_envs: How many environments play, unless `env` is a vector. With 1, no second is made.

    Raises:
        UsageError: With what is wrong, and where.
    """
    if not isinstance(num_envs, int) or num_envs < 1:
        raise UsageError(f"num_envs must be a whole number above 0, not {num_envs!r}.")
    options = EnvOptions(env_args or {}, env_params or {}, None, num_envs, action_mask)
    environment = make_environment(env, options)
    play = jax.jit(lambda: _play(environment, steps, num_envs))

    def trial() -> Any:
        with blame("playing random actions in the environment"):
            result = jax.device_get(play())
            environment.raise_pending()
        return result

    try:
        if environment.unsaved_state is not None:
            raise UsageError(environment.unsaved_state)
        first, finite, sums = trial()
        # A vector is not made anew by a second reset, so it need not repeat itself.
        is_repeated = environment.on_host and not isinstance(environment, Vector)
        repeats = not is_repeated or np.array_equal(sums, trial()[2], equal_nan=True)
    finally:
        environment.shutdown()
    if not first:
        raise UsageError("the environment's first observation is NaN or infinite.")
    for name in _CHECKED:
        if not finite[name].all():
            raise UsageError(
                f"the environment's {name} is NaN or infinite at step {finite[name].argmin()} of "
                "random play."
            )
    if not repeats:
        warnings.warn(
            "The environment played differently with the same seeds and actions, so "
            "the seed does not fix it. Draw from self.np_random, after super().reset(seed=seed).",
            stacklevel=2,
        )


def _play(environment: Environment, steps: int, num_envs: int) -> Any:
    actions, count = environment.spaces.actions, environment.fixed_size or num_envs

    def advance(carry: Any, key: jax.Array) -> Any:
        state, mask = carry
        action_key, step_key = jax.random.split(key)
        noise = actions.noise(action_key, (count,))
        outputs = jnp.zeros_like(noise) if mask is None else jnp.where(mask, 0.0, -jnp.inf)
        chosen = actions.to_env(actions.sample(actions.init(), outputs, noise))
        state, step = environment.step(jax.random.split(step_key, count), state, chosen)
        values = {name: getattr(step, name) for name in _CHECKED}
        finite = {name: jnp.isfinite(value).all() for name, value in values.items()}
        return (state, step.mask), (finite, jnp.stack([value.sum() for value in values.values()]))

    state, first, mask = environment.reset(jax.random.split(jax.random.key(0), count))
    _, record = jax.lax.scan(advance, (state, mask), jax.random.split(jax.random.key(1), steps))
    return jnp.isfinite(first).all(), *record
