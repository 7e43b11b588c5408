"""Checks that say what is wrong with a user's own environment, critic or φ."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.agents.assembly import Parts, as_critic, build_schedule
from ecppo.agents.ppo.model import Model
from ecppo.config.settings import Config
from ecppo.critics.base import Critic
from ecppo.envs.make import make_environment
from ecppo.errors import UsageError
from ecppo.kernels.rows import Batch
from ecppo.networks.base import Network, Perceptron
from ecppo.plugins import blame, require_same_arrays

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
    environment = make_environment(env, env_args or {}, env_params or {})
    actions = environment.spaces.actions

    def play(state: Any, key: jax.Array) -> tuple[Any, dict[str, jax.Array]]:
        action_key, step_key = jax.random.split(key)
        noise = actions.noise(action_key, (_ROWS,))
        chosen = actions.sample(actions.init(), jnp.zeros_like(noise), noise)
        state, step = environment.step(
            jax.random.split(step_key, _ROWS), state, actions.to_env(chosen)
        )
        return state, {name: jnp.isfinite(value).all() for name, value in step._asdict().items()}

    with blame("playing random actions in the environment"):
        state, first = environment.reset(jax.random.split(jax.random.key(0), _ROWS))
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


def check_critic(critic: Any) -> None:
    """Raise a UsageError that says how `critic` breaks the contract of `Critic`, if it does."""
    critic, network = as_critic(critic), Perceptron((3, 8, 1), "tanh", 1.0)
    key = jax.random.key(0)
    observations = jax.random.normal(key, (_ROWS, 3), jnp.float32)
    with blame("the critic"):
        results = jax.jit(lambda key, x: _exercise(critic, network, key, x))(key, observations)
    for name, result in results.items():
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result)):
            raise UsageError(f"the critic's {name} are NaN or infinite on ordinary observations.")
    if not any(np.any(leaf) for leaf in jax.tree.leaves(results["gradients"])):
        raise UsageError("the critic's heads do not depend on its params, so it cannot learn.")


def check_parts(config: Config, parts: Parts, model: Model) -> None:
    """The checks that need no compilation, for whichever parts are the user's own."""
    key = jax.random.key(0)
    if config.optimizer is not None:
        parts.get(config, "optimizer")  # Or its module would first be imported inside a trace.
    if config.network is not None:
        with blame("the network, on one observation,"):
            jax.eval_shape(lambda key: model.actor.init(key, 1), key)
    if ":" in str(config.critic):
        observations = jax.ShapeDtypeStruct((_ROWS, model.spaces.features), jnp.float32)
        jax.eval_shape(
            lambda key, x: _exercise(model.critic, model.value_network, key, x), key, observations
        )
    if ":" in str(config.schedule):
        _check_schedule(build_schedule(config, parts))


def _exercise(critic: Critic, network: Network, key: jax.Array, x: jax.Array) -> dict[str, Any]:
    batch = Batch.of(x)
    with blame("the critic's init(network, key), which must return (params, state),"):
        params, state = jax.tree.map(jnp.asarray, critic.init(network, key))
    with blame("the critic's heads(network, params, batch)"):
        heads = critic.heads(network, params, batch)
        _require_rows("heads", heads)
        gradients = jax.grad(lambda params: critic.heads(network, params, batch).sum())(params)
    with blame("the critic's offsets(network, state, batch)"):
        offsets = critic.offsets(network, state, batch)
    if jnp.shape(offsets) not in ((), heads.shape):
        raise UsageError(
            f"the critic's offsets must be a scalar or shaped like its heads, {heads.shape}, "
            f"not {jnp.shape(offsets)}."
        )
    with blame("the critic's draws(network, params, state, batch)"):
        draws = critic.draws(network, params, state, batch)
    if draws is not None:
        _require_rows("draws", draws)
    for method, arguments in (
        ("before_rollout", (state, key)),
        ("after_step", (network, params, state, batch)),
    ):
        with blame(f"the critic's {method}"):
            changed = jax.tree.map(jnp.asarray, getattr(critic, method)(*arguments))
        require_same_arrays(state, changed, "the critic's state", "init", method)
    return {"heads": heads, "offsets": offsets, "draws": draws, "gradients": gradients}


def _require_rows(name: str, values: Any) -> None:
    shape = jnp.shape(values)
    if len(shape) != 2 or shape[0] < 1 or shape[1] != _ROWS:
        raise UsageError(
            f"the critic's {name} must have shape [count, {_ROWS}] for {_ROWS} observations, "
            f"not {list(shape)}."
        )


def _check_schedule(schedule: Any) -> None:
    uncertainties = np.linspace(0, 3, 31, dtype=np.float32)
    with blame("schedule(uncertainty)"):
        scales = np.asarray(jax.jit(lambda u: schedule(u))(uncertainties))
    if scales.shape != uncertainties.shape:
        raise UsageError(f"schedule must keep its argument's shape, but gives {scales.shape}.")
    if not (valid := np.isfinite(scales) & (scales > 0)).all():
        at = valid.argmin()
        raise UsageError(
            f"schedule must be finite and positive, but φ({uncertainties[at]:.1f}) = {scales[at]}."
        )
