"""These checks say what is wrong with a user's own critic."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.critics.base import Critic
from ecppo.errors import UsageError, shown
from ecppo.kernels.rows import Batch
from ecppo.networks.base import Network
from ecppo.networks.perceptron import Perceptron
from ecppo.plugins import blame, require_same_arrays

_ROWS = 7


def as_critic(part: Any) -> Critic:
    """Return an instance of a user's critic, which may be given as its class."""
    with blame("constructing the critic without arguments"):
        critic = part() if callable(part) and not isinstance(part, Critic) else part
    if not isinstance(critic, Critic):
        raise UsageError(
            f"critic must be a subclass of ecppo.Critic or an instance, not {shown(part)}."
        )
    return critic


def check_critic(critic: Any) -> None:
    """Raise a UsageError that says how `critic` breaks the contract of `Critic`, if it does.

    Args:
        critic: A subclass of `Critic`, or an instance.

    Raises:
        UsageError: For a wrong shape, a state that changes its layout, a NaN, or heads that cannot
            learn.
    """
    critic, network = as_critic(critic), Perceptron((3, 8, 1), "tanh", 1.0)
    key = jax.random.key(0)
    observations = jax.random.normal(key, (_ROWS, 3), jnp.float32)
    with blame("the critic"):
        results = jax.jit(lambda key, x: _call_every_method(critic, network, key, x))(
            key, observations
        )
    for name, result in results.items():
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result)):
            raise UsageError(f"the critic's {name} are NaN or infinite on ordinary observations.")
    if not any(np.any(leaf) for leaf in jax.tree.leaves(results["gradients"])):
        raise UsageError("the critic's heads do not depend on its params, so it cannot learn.")


def trace_critic(critic: Critic, network: Network, features: int) -> None:
    """Run the part of `check_critic` that needs no compilation, on a run's own network."""
    observations = jax.ShapeDtypeStruct((_ROWS, features), jnp.float32)
    jax.eval_shape(
        lambda key, x: _call_every_method(critic, network, key, x), jax.random.key(0), observations
    )


def runs_on_the_kernel(critic: Critic, network: Network, features: int) -> bool:
    """Return whether a valid critic needs only the kernel's reverse-mode first derivatives."""
    call = jax.jit(lambda key, x: _call_every_method(critic, network, key, x, native=True))
    try:
        call.lower(jax.random.key(0), jax.ShapeDtypeStruct((_ROWS, features), jnp.float32))
    except (UsageError, TypeError, ValueError, NotImplementedError):
        return False
    return True


def _call_every_method(
    critic: Critic, network: Network, key: jax.Array, x: jax.Array, *, native: bool = False
) -> dict[str, Any]:
    batch = Batch.of(x, native=native)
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
    results = {"heads": heads, "offsets": offsets, "draws": draws, "gradients": gradients}
    for method, arguments in (
        ("before_rollout", (state, key)),
        ("after_step", (network, params, state, batch)),
    ):
        with blame(f"the critic's {method}"):
            changed = jax.tree.map(jnp.asarray, getattr(critic, method)(*arguments))
        require_same_arrays(state, changed, "the critic's state", "init", method)
        if native:  # Or lowering would drop it unseen.
            results[method] = changed
    return results


def _require_rows(name: str, values: Any) -> None:
    shape = jnp.shape(values)
    if len(shape) != 2 or shape[0] < 1 or shape[1] != _ROWS:
        raise UsageError(
            f"the critic's {name} must have shape [count, {_ROWS}] for {_ROWS} observations, "
            f"not {list(shape)}."
        )
