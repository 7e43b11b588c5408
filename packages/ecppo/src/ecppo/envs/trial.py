"""`check_env`: a trial of a user's environment by random play."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.envs.base import EnvOptions
from ecppo.envs.make import make_environment
from ecppo.errors import UsageError
from ecppo.plugins import blame

_ROWS = 7


def check_env(
    env: Any,
    *,
    env_args: Mapping[str, Any] | None = None,
    env_params: Mapping[str, Any] | None = None,
    steps: int = 200,
) -> None:
    """Raise a UsageError that says why `env` cannot be trained on, if it cannot.

    `env` is anything that `train` takes. Besides the contract, which `train` checks too, this plays
    `steps` random steps in a few copies and looks for numbers that are not finite.
    """
    environment = make_environment(env, EnvOptions(env_args or {}, env_params or {}, _ROWS))
    actions = environment.spaces.actions

    def play(state: Any, key: jax.Array) -> tuple[Any, dict[str, jax.Array]]:
        action_key, step_key = jax.random.split(key)
        noise = actions.noise(action_key, (_ROWS,))
        chosen = actions.sample(actions.init(), jnp.zeros_like(noise), noise)
        state, step = environment.step(
            jax.random.split(step_key, _ROWS), state, actions.to_env(chosen)
        )
        return state, {
            name: jnp.isfinite(value).all()
            for name, value in zip(step._fields[:5], step, strict=False)
        }

    with blame("playing random actions in the environment"):
        state, first, _ = environment.reset(jax.random.split(jax.random.key(0), _ROWS))
        state, finite = jax.lax.scan(play, state, jax.random.split(jax.random.key(1), steps))
        environment.close(state)
        environment.raise_pending()
    if not np.isfinite(first).all():
        raise UsageError("the environment's first observation is NaN or infinite.")
    for name, by_step in finite.items():
        if not by_step.all():
            raise UsageError(
                f"the environment's {name} is NaN or infinite at step {by_step.argmin()} of random "
                "play."
            )
