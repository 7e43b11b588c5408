"""Which of the scouts' steps beat the task's policy and its luck, and how it imitates them."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ecppo.agents.optimism.tuning import K
from ecppo.core.advantages import generalised_advantages
from ecppo.kernels.adam import AdamState
from ecppo.kernels.rows import Batch
from ecppo.learning.model import Model, Params, masked
from ecppo.learning.optimizers import Optimizer, OptimizerState
from ecppo.learning.plan import Plan
from ecppo.learning.tasks import take
from ecppo.learning.trajectory import Along, Trajectory

LOWEST_BAR = -1e9


def gains(
    trajectory: Trajectory, scouting: jax.Array, of_task: Along, of_scout: Along, gamma: ArrayLike
) -> jax.Array:
    """Each step's discounted return less the task's value. Whoever played it values the rest."""
    before, after = (jnp.where(scouting, *pair) for pair in zip(of_scout[:2], of_task[:2], strict=True))
    ends = trajectory.terminal, trajectory.truncated
    lam = K.get("glam", 1.0)
    returns = before + generalised_advantages(trajectory.rewards, before, after, *ends, gamma, lam)
    return returns


def bars(
    carried: jax.Array, trajectory: Trajectory, values: jax.Array, gamma: ArrayLike
) -> tuple[jax.Array, jax.Array]:
    """The return that each step must beat, and what to carry into the next rollout.

    It is the task's value there, or what is left of a higher one from earlier in the episode.
    Otherwise a scout could teach just by straying to where the critic knows nothing.
    """

    def step(carried: jax.Array, each: Any) -> tuple[jax.Array, jax.Array]:
        value, reward, ends = each
        bar = jnp.maximum(carried, value)
        # A slow find still counts, since the policy will learn to be quick.
        left = jnp.minimum(bar - reward, (bar - reward) / gamma)
        return jnp.where(ends, LOWEST_BAR, jnp.maximum(left, LOWEST_BAR)), bar

    return jax.lax.scan(step, carried, (values, trajectory.rewards, trajectory.ends))


def imitated(params: Params) -> Params:
    """The weights that imitation moves."""
    return Params(params.actor, None, None, params.torso)


@dataclass(frozen=True)
class Imitation:
    model: Model
    plan: Plan
    optimizer: Optimizer

    def learn(
        self,
        key: jax.Array,
        params: Params,
        adam: AdamState,
        trajectory: Trajectory,
        lessons: jax.Array,
    ) -> tuple[Params, AdamState]:
        """Raise the chances of actions that are drawn in proportion to their `lessons` squared."""
        chances = jnp.cumsum(lessons.ravel() ** K.get("pow", 2))
        shares = jax.random.uniform(key, (K.get("isteps", 16), 128), jnp.float32)
        drawn = jnp.searchsorted(chances, (1 - shares) * chances[-1])

        def loss(own: Params, steps: jax.Array) -> jax.Array:
            outputs = self.model.actor.apply(own.actor, self._features(own, trajectory, steps))[0]
            masks, actions = take((trajectory.masks, trajectory.actions), steps)
            log_probs, _ = self.model.spaces.actions.log_prob_and_entropy(
                params.distribution, masked(outputs, masks), actions
            )
            return -log_probs.mean()

        def descend(carry: Any, steps: jax.Array) -> tuple[Any, None]:
            own, state = carry
            gradients = jax.grad(loss)(own, steps)
            return self.optimizer.step(own, gradients, state, native=self.plan.native("adam")), None

        first = imitated(params), OptimizerState(adam, None)
        (own, state), _ = jax.lax.scan(descend, first, drawn)
        return params._replace(actor=own.actor, torso=own.torso), state.adam

    def _features(self, params: Params, trajectory: Trajectory, steps: jax.Array) -> Batch:
        observations, native = trajectory.observations.ravel()[steps], self.plan.native("network")
        if self.model.torso is None:
            return observations
        inputs = take(trajectory.memories, steps), observations.as_stored()
        return Batch.of(self.model.perceive(params, *inputs, native=native)[0], native=native)
