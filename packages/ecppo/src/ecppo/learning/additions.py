"""A user can add a loss and a reward to PPO without writing an agent."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from ecppo.errors import UsageError
from ecppo.plugins import blame

_METRIC_NAME = re.compile(r"[^\W\d][\w./-]{0,79}")

Addition = TypeVar("Addition", bound="ExtraLoss | IntrinsicReward")


class Sizes(NamedTuple):
    """A user's own network may need these widths."""

    observation: int
    """This is the width of a flat observation."""
    features: int
    """This is the input width of actor and critic, which `cnn` or a memory changes."""
    policy: int
    """This is the number of the actor's logits or means."""


class ExtraLoss:
    """This term is added to PPO's loss on each minibatch, for the setting `extra_loss`.

    Its methods are pure and run under `jit`. Without weights of its own, a function
    `(minibatch, outputs) -> loss`, or `-> (loss, metrics)`, will do in place of a subclass.

    Example:
        >>> def small_logits(minibatch, outputs):
        ...     return 1e-3 * jnp.mean(outputs.policy**2)
        >>> result = ecppo.train("Catch-bsuite", extra_loss=small_logits, steps=8192)
        >>> result.metrics["extra_loss"].shape
        (1, 128)
    """

    def init(self, sizes: Sizes, key: jax.Array) -> Any:
        """Make the loss's own weights, which PPO's optimiser trains and checkpoints keep.

        Args:
            sizes: The widths `observation`, `features` and `policy`.
            key: A JAX key.

        Returns:
            A pytree of floating-point arrays, which are kept in float32, or None.
        """
        return None

    def loss(self, params: Any, minibatch: Any, outputs: Any) -> Any:
        """Compute the term. It is differentiated by `params`, and through `outputs`.

        Args:
            params: The weights that `init` made, as trained so far.
            minibatch: The samples: their observations, actions, advantages and so on.
            outputs: What the networks now make of them.

        Returns:
            A scalar, or that and a dict of scalars, whose means are logged as `extra/NAME`.
        """
        raise UsageError(f"{type(self).__name__} must define loss(params, minibatch, outputs).")


class IntrinsicReward:
    """The setting `intrinsic_reward` takes this reward, which is learned from but never reported.

    Its methods are pure and run under `jit`. Without a state, a function `trajectory -> rewards`
    will do in place of a subclass.

    Example:
        >>> def stay_central(trajectory):
        ...     return -abs(trajectory.next_observations.dense()[..., 0])
        >>> raw = {"normalize_observations": False, "steps": 8192}
        >>> result = ecppo.train("CartPole-v1", intrinsic_reward=stay_central, **raw)
        >>> bool(result.metrics["intrinsic_reward"][0, 0] < 0)
        True
    """

    def init(self, sizes: Sizes, key: jax.Array) -> Any:
        """Make the state, which checkpoints keep.

        Args:
            sizes: The widths `observation`, `features` and `policy`.
            key: A JAX key.

        Returns:
            A pytree of arrays, such as a network's weights and its optimiser's state.
        """
        return None

    def update(self, state: Any, trajectory: Any, key: jax.Array) -> Any:
        """Reward one rollout, and learn from it.

        Args:
            state: From `init` or the previous update.
            trajectory: T steps of N environments, with the environment's own rewards.
            key: A fresh JAX key.

        Returns:
            The next state and the rewards [T, N], in the environment's units. A dict of scalars
            may follow, which are logged as `intrinsic/NAME`.
        """
        raise UsageError(f"{type(self).__name__} must define update(state, trajectory, key).")


@dataclass(frozen=True)
class _Function(ExtraLoss, IntrinsicReward):
    function: Callable[..., Any]

    def loss(self, params: Any, minibatch: Any, outputs: Any) -> Any:
        return self.function(minibatch, outputs)

    def update(self, state: Any, trajectory: Any, key: jax.Array) -> Any:
        return state, self.function(trajectory)


def as_addition(setting: str, part: Any, kind: type[Addition]) -> Addition | None:
    """Make an instance of `kind`, from one, from its class, or from a function."""
    if isinstance(part, type) and issubclass(part, kind):
        with blame(f"constructing the {setting} without arguments"):
            return part()
    if part is None or isinstance(part, kind):
        return part
    if isinstance(part, type) or not callable(part):
        raise UsageError(
            f"{setting} must be a function, a subclass of ecppo.{kind.__name__} or an instance, "
            f"not {part!r}."
        )
    wrapped: Any = _Function(part)
    return wrapped


def checked_metrics(whose: str, metrics: Any, prefix: str = "") -> dict[str, jax.Array]:
    """Cast a user's metrics to float32 scalars, and check that their names can be columns."""
    if not isinstance(metrics, Mapping):
        raise UsageError(f"the {whose}'s metrics must be a dict, not a {type(metrics).__name__}.")
    for name in metrics:
        is_safe = isinstance(name, str) and _METRIC_NAME.fullmatch(name)
        if not is_safe or prefix + name in ("seed", "update", "step"):
            raise UsageError(
                f"the {whose} cannot name a metric {name!r}. Start with a letter, use up to 80 "
                "letters, digits and _ . / -, and leave seed, update and step to the table."
            )
    return {
        prefix + name: checked_array(f"the {whose}'s metric {name}", value, ())
        for name, value in metrics.items()
    }


def checked_array(what: str, value: Any, shape: tuple[int, ...]) -> jax.Array:
    """Cast `value` to float32, and raise a UsageError unless it has exactly this shape."""
    found: Any = getattr(value, "shape", ())
    if found != shape or not (isinstance(value, int | float) or hasattr(value, "dtype")):
        wanted = f"an array of shape {list(shape)}" if shape else "a scalar"
        given = (
            f"of shape {list(found)}" if hasattr(value, "dtype") else f"a {type(value).__name__}"
        )
        raise UsageError(f"{what} must be {wanted}, not {given}.")
    return jnp.asarray(value, jnp.float32)
