"""The contract: the batched interface that agents step."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.core.spaces import Spaces
from ecppo.envs.origin import gymnax_name, library_versions
from ecppo.errors import UsageError

Restart = tuple[jax.Array, jax.Array | None]
"""The observations and the mask at the start of fresh episodes."""


@dataclass(frozen=True)
class EnvOptions:
    """The settings that shape an environment."""

    args: Mapping[str, Any] = field(default_factory=dict)
    params: Mapping[str, Any] = field(default_factory=dict)
    num_envs: int | None = 64
    """The size that a vector must have; None accepts any."""
    instances: int | None = None
    """The number of instances that all seeds need, if known. With 1, no other is ever made."""
    action_mask: bool = False
    processes: int = 1
    log_info: tuple[str, ...] = ()
    """The names of scalars in `info` that each step reports."""
    keep_bytes: bool = False
    byte_parts: bool = True
    one_hot_parts: bool = True
    scale_actions: bool = True
    render: bool = False
    """Whether `render` will be called."""

    def describe(self, observation: Any, observation_space: Any, action_space: Any) -> Spaces:
        """Call `Spaces.describe` with these options."""
        return Spaces.describe(
            observation,
            observation_space,
            action_space,
            masked=self.action_mask,
            keep_bytes=self.keep_bytes,
            byte_parts=self.byte_parts,
            one_hot_parts=self.one_hot_parts,
            scale_actions=self.scale_actions,
        )

    def continuing(self, stored: Spaces | None) -> "EnvOptions":
        """Return options that scale images as they were for weights trained on `stored`."""
        if stored is None:
            return self
        return replace(self, byte_parts=stored.bytes_kept or bool(stored.byte_parts))

    def refuse_params(self, library: str) -> None:
        """Raise a UsageError if there are `params`, which `library` has no use for."""
        if self.params:
            raise UsageError(f"{library} environment has no env_params; use env_args.")


class Score(NamedTuple):
    """A step as the game counts it, where training sees clipped rewards or single lives."""

    points: Any
    over: Any


class Step(NamedTuple):
    """One step of N environments. Where an episode ended, `observation` starts the next."""

    observation: jax.Array
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    final_observation: jax.Array
    mask: jax.Array | None
    """The actions allowed at `observation`, bool [N, actions.size]; None unless masked."""
    idle: jax.Array | None
    """Where the step only reset its environment, with no reward or flag. It is no transition.

    None but for vectors that reset on the step after an end, and cannot be reset in part. There,
    the `observation` of an episode's last step is still its final one.
    """
    scalars: dict[str, jax.Array]
    """Float32 [N] for each name in `log_info`; NaN where `info` lacked it."""
    game: Score | None = None
    """None where the rewards and the episodes are the game's own."""
    final_mask: jax.Array | None = None
    """The actions allowed at `final_observation`; None unless masked.

    It is `mask` where the episode goes on, and means nothing where it terminated. Where a time
    limit cut it off and the environment does not tell, no action is allowed.
    """

    @property
    def score(self) -> Score:
        """The rewards and episode ends that returns are counted from."""
        return self.game or Score(self.reward, self.terminated | self.truncated)


class Environment(ABC):
    """A batch of environments with flat observations. `reset` and `step` trace under `jit`."""

    spaces: Spaces
    on_host = False
    """Whether the environments live outside JAX, so that `state` is only a handle."""
    fixed_size: int | None = None
    """The number of keys that `reset` must get, if it cannot take any."""
    task: str | None = None
    """Its name in gymnax, if it is or wraps one of those."""
    versions: Mapping[str, str] = {}
    """The versions of the libraries that define it."""
    unsaved_state: str | None = None
    """Why a policy trained here would not work elsewhere, and the remedy. New runs refuse it."""

    def of(self, made: Any) -> Self:
        """Read `task` and `versions` from the library's own object, and return self."""
        self.task, self.versions = gymnax_name(made), library_versions(made)
        return self

    @abstractmethod
    def reset(self, keys: jax.Array) -> tuple[Any, jax.Array, jax.Array | None]:
        """Return the state, observations and mask of new environments, one for each key."""

    @abstractmethod
    def step(self, keys: jax.Array, state: Any, actions: jax.Array) -> tuple[Any, Step]:
        """Step every environment with `actions`, which come from the distribution's `to_env`."""

    def checked_params(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Convert parameters or attributes to what `with_params` or `enter_stage` takes.

        Raises:
            UsageError: If one cannot be changed, or not to that value.
        """
        return dict(values)

    def with_params(self, values: Mapping[str, Any]) -> "Environment":
        """Return a JAX environment with these values, which may be traced."""
        return self

    def follow(self, curriculum: Callable[[float], Mapping[str, Any]]) -> None:
        """Make new host environments start with the attributes `curriculum(0)`."""
        return

    def enter_stage(self, state: Any, spent: float, values: Mapping[str, Any]) -> None:
        """Give the host environments of `state` the values `curriculum(spent)`."""
        return

    def for_evaluation(self) -> "Environment":
        """Return an environment, perhaps this one, whose `reset` leaves training's alone.

        Where only one instance may exist it borrows that, and training must then `reclaim` it.

        Raises:
            UsageError: If there can be no other instances than training's.
        """
        return self

    @property
    def can_pause(self) -> bool:
        """False while an evaluation would cost training its second episode in a row."""
        return True

    @property
    def was_interrupted(self) -> bool:
        """Whether another has played in training's one instance since its last step."""
        return False

    def reclaim(self, state: Any, observations: np.ndarray) -> Restart | None:
        """After an interruption, do as `restore` does, but without a warning."""
        return None

    def lending(self) -> contextlib.AbstractContextManager[None]:
        """Enclose a callback, whose evaluations then borrow training's one instance."""
        return contextlib.nullcontext()

    def render(self, state: Any) -> np.ndarray:
        """Draw the first environment as uint8 [height, width, 3]. It is called outside `jit`.

        Raises:
            UsageError: If the environment cannot be drawn.
        """
        raise UsageError("this environment cannot render, so no video can be made of it.")

    def snapshot(self, state: Any) -> dict[str, np.ndarray]:
        """Return what a checkpoint needs besides `state`."""
        return {}

    def restore(
        self, state: Any, snapshot: dict[str, np.ndarray], observations: np.ndarray
    ) -> Restart | None:
        """Bring the environments back to where they gave `observations`.

        Returns:
            None if that worked. Otherwise it warns, starts fresh episodes and gives their
            observations and mask. The agent must then forget its unfinished episodes.
        """
        return None

    def raise_pending(self) -> None:
        """Raise what went wrong inside a compiled program, if anything did."""
        return

    def close(self, state: Any) -> None:
        """Close the environments that `state` stands for."""
        return

    def shutdown(self) -> None:
        """Close all open environments, evaluation's too, but not a user's own vector.

        The environment can be reset again afterwards.
        """
        return


class StandIn(Environment):
    """A dummy environment of zero observations, for when transitions come from elsewhere."""

    def __init__(self, spaces: Spaces) -> None:
        self.spaces = spaces

    def reset(self, keys: jax.Array) -> tuple[None, jax.Array, jax.Array | None]:
        spaces, count = self.spaces, len(keys)
        observations = jnp.zeros((count, spaces.features), "u1" if spaces.bytes_kept else "f4")
        mask = jnp.ones((count, spaces.actions.size), bool) if spaces.masked else None
        return None, observations, mask

    def step(self, keys: jax.Array, state: None, actions: jax.Array) -> tuple[None, Step]:
        _, blank, mask = self.reset(keys)
        no = jnp.zeros(len(keys), bool)
        return None, Step(blank, jnp.float32(no), no, no, blank, mask, None, {}, final_mask=mask)
