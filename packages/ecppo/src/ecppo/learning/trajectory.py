"""A trajectory is one update's experience. Only this file and the kernel know its row layout."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp

from ecppo.core.advantages import generalised_advantages
from ecppo.core.moments import Moments
from ecppo.core.reductions import flat
from ecppo.kernels.rows import Batch, DenseRows, Rows, create_store
from ecppo.learning.episodes import Outcome
from ecppo.learning.settings import OnPolicySettings


class Along(NamedTuple):
    """This holds a function's values [T, N, ...] at the observations of a trajectory."""

    before: Any
    """These are at the observation that the step acted on."""
    after: Any
    """These are at the next observation, before any reset, and are void if `terminal`."""
    following: Any
    """These are at the observation that the next step acts on, after any reset."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Features:
    """Actor and critic read these. Row t·N + n is from environment n before step t, for t ≤ T.

    If time limits bootstrap, the T·N rows after those are for the truncated steps.
    """

    store: Rows
    length: int = field(metadata={"static": True})
    count: int = field(metadata={"static": True})
    has_finals: bool = field(metadata={"static": True})

    @staticmethod
    def capacity(config: OnPolicySettings) -> int:
        finals = config.batch_size if config.time_limits == "bootstrap" else 0
        return config.batch_size + config.num_envs + finals

    @staticmethod
    def start(config: OnPolicySettings, first: jax.Array, *, native: bool) -> "Features":
        store = create_store(first, Features.capacity(config), native=native)
        return Features(
            store, config.rollout_steps, config.num_envs, config.time_limits == "bootstrap"
        )

    def with_following(self, time: jax.Array, features: jax.Array) -> "Features":
        """Store the features that step `time` + 1 acts on."""
        return self._written(time + 1, features, jnp.ones(self.count, bool))

    def with_finals(self, time: jax.Array, features: jax.Array, truncated: jax.Array) -> "Features":
        """Store the final features of the episodes that step `time` truncated."""
        return self._written(self.length + 1 + time, features, truncated)

    def before(self, time: jax.Array | int) -> Batch:
        return Batch(self.store, time * self.count + jnp.arange(self.count, dtype=jnp.int32))

    def acted_on(self) -> Batch:
        """Return the features [T, N].

        They are the store's first rows, as the update kernel needs them.
        """
        rows = jnp.arange(self.length * self.count, dtype=jnp.int32)
        return Batch(self.store, rows.reshape(self.length, self.count))

    def along(self, function: Callable[[Batch], Any], truncated: jax.Array) -> Along:
        length, count = self.length, self.count
        times = 2 * length + 1 if self.has_finals else length + 1
        by_row = function(Batch(self.store, jnp.arange(times * count, dtype=jnp.int32)))

        def part(first: int) -> Any:
            rows = slice(first * count, (first + length) * count)
            return jax.tree.map(lambda x: x[rows].reshape(length, count, *x.shape[1:]), by_row)

        def reached(final: jax.Array, following: jax.Array) -> jax.Array:
            return jnp.where(jnp.expand_dims(truncated, range(2, final.ndim)), final, following)

        following = part(1)
        after = jax.tree.map(reached, part(length + 1), following) if self.has_finals else following
        return Along(part(0), after, following)

    def _written(self, time: jax.Array, features: jax.Array, keep: jax.Array) -> "Features":
        return dataclasses.replace(self, store=self.store.write(time * self.count, features, keep))


class Trajectory(NamedTuple):
    """A trajectory holds T steps of N environments, in arrays [T, N, ...]."""

    observations: Batch
    """Each step acted on these. They are flat, and standardised if the run does that."""
    next_observations: Any
    """This is a Batch from before any reset, or None if no part of the user's reads it."""
    memories: jax.Array | None
    """These are the recurrent states before `observations`."""
    masks: jax.Array | None
    actions: jax.Array
    """Actions are as sampled: discrete ones count from 0, and continuous ones are unscaled."""
    log_probs: jax.Array
    rewards: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    idle: jax.Array | None
    """This marks the steps that only reset their environment, and are no transitions."""
    outcomes: Outcome
    features: Features
    notes: Any = None
    """A collector may keep anything else here."""
    moments: Moments | None = None
    """These statistics standardised each step's `observations`, [T, ...]."""
    final_masks: jax.Array | None = None
    """These mask the actions at `next_observations`, as `Step.final_mask` does."""

    @property
    def terminal(self) -> jax.Array:
        """Mark the steps that do not bootstrap."""
        return self.terminated if self.features.has_finals else self.terminated | self.truncated

    @property
    def ends(self) -> jax.Array:
        """Mark the steps after which a new episode starts."""
        done = self.terminated | self.truncated
        return done if self.idle is None else done | self.idle

    @property
    def real(self) -> jax.Array:
        """Mark the steps that are transitions."""
        return jnp.ones_like(self.terminated) if self.idle is None else ~self.idle

    @property
    def torso_inputs(self) -> jax.Array:
        """Return a torso's `observations` as a matrix, without copying them."""
        return cast(DenseRows, self.observations.store).matrix

    def raw_inputs(self, chosen: jax.Array) -> tuple[jax.Array, Any]:
        """Return the raw observations and the memories of the steps numbered t·N + n."""
        observations = self.observations.ravel()[chosen].as_stored()
        if self.moments is not None:
            times = chosen // self.rewards.shape[1]
            moments = jax.tree.map(lambda by_time: by_time[times], self.moments)
            observations = moments.unstandardise(observations)
        memories = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[chosen], self.memories)
        return observations, memories

    def reward_range(self) -> tuple[jax.Array, jax.Array]:
        """Return the minimum and maximum reward of the transitions, or inf and -inf if none."""
        rewards, real = flat(self.rewards), flat(self.real)
        return rewards.min(where=real, initial=jnp.inf), rewards.max(where=real, initial=-jnp.inf)

    def gae(
        self, before: jax.Array, after: jax.Array, config: OnPolicySettings, decay: Any = None
    ) -> jax.Array:
        """Compute GAE from the values [T, N, any] before and after each step.

        `decay` is λ, by default the setting `gae_lambda`.
        """
        return generalised_advantages(
            self.rewards[..., None],
            before,
            after,
            self.terminal[..., None],
            self.truncated[..., None],
            config.gamma,
            config.gae_lambda if decay is None else decay,
        )

    def along(self, function: Callable[[Batch], Any]) -> Along:
        """Evaluate, once for each observation, a function from B features to arrays [B, ...]."""
        return self.features.along(function, self.truncated)
