"""The scout is PPO on a novelty bonus. It also learns what its own play earns in the task."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ecppo.agents.assembly import build_actor_critic
from ecppo.agents.ppo.agent import Ppo
from ecppo.core.advantages import generalised_advantages
from ecppo.core.reductions import flat
from ecppo.critics.base import Critic
from ecppo.learning.model import ActorCritic
from ecppo.learning.state import State
from ecppo.learning.terms import Samples
from ecppo.learning.trajectory import Along, Trajectory
from ecppo.networks.base import Network

# The bonus of a step twice as novel as the mean. It keeps the bonus's value near 1.
_BONUS_UNIT = 0.1
# With less, a scout settles on one path, and tries no others from it.
_ENTROPY_WEIGHT = 0.05


class ScoutValues(NamedTuple):
    """These are the scout's values [T, N] of its own play."""

    bonus: Along
    task: Along


class _TwoValues(Critic):
    """One head values the bonus, and the other the task's rewards."""

    def init(self, network: Network, key: jax.Array) -> tuple[Any, Any]:
        return network.init(key, 2), ()


class Scout(Ppo):
    @staticmethod
    def of(agent: Ppo) -> "Scout":
        """Build a scout with the agent's kind of network and rollout sizes, but no memory."""
        config: Any = agent.config
        config = dataclasses.replace(
            config,
            optimizer=None,
            extra_loss=None,
            intrinsic_reward=None,
            memory=None,
            target_kl=None,
            keep_sparse=config.normalize_observations,
            scale_values=False,
            critic="point",
            schedule="constant",
            hidden=(64,) if config.network == "cnn" else (64, 64),
            activation="leaky_relu",
            layer_norm=False,
            epochs=1,
            learning_rate=0.003,
            anneal_learning_rate=False,
            gae_lambda=0.95,
            clip=0.2,
            value_clip=False,
            value_weight=1.0,
            entropy_weight=_ENTROPY_WEIGHT + config.optimism_entropy,
            final_entropy_weight=None,
        )
        network = {name: part for name, part in agent.parts.objects.items() if name == "network"}
        parts = dataclasses.replace(agent.parts, objects=network)
        return Scout(config, parts, agent.spaces, agent.plan)

    def values_along(self, state: State, trajectory: Trajectory) -> ScoutValues:
        both = trajectory.along(lambda batch: self._model.values(state.weights, batch).heads)
        return ScoutValues(*(Along(*(part[..., head] for part in both)) for head in range(2)))

    def learn_from_novelty(
        self,
        state: State,
        trajectory: Trajectory,
        values: ScoutValues,
        novelty: jax.Array,
    ) -> State:
        """Learn from each measure of the `novelty` that its steps led to."""
        (of_bonus, of_task), real = values, trajectory.real
        means = jax.vmap(_mean, (0, None))(novelty, real)[:, None, None]
        bonus = _BONUS_UNIT * jnp.where(means > 0, novelty / means - 1, 0.0).mean(axis=0)
        # The end of an episode leads to the mean start: it is no escape from familiar ground.
        start = _mean(of_bonus.following, trajectory.terminated | trajectory.truncated, real)
        for_bonus = generalised_advantages(
            bonus,
            of_bonus.before,
            jnp.where(trajectory.terminal, start, of_bonus.after),
            jnp.zeros_like(real),
            trajectory.ends,
            self.config.gamma,
            self.config.gae_lambda,
        )
        before, after = of_task.before[..., None], of_task.after[..., None]
        for_task = trajectory.gae(before, after, self.config)[..., 0]
        samples = Samples(
            old_values=jnp.stack([of_bonus.before, of_task.before], axis=-1),
            advantages=jnp.stack([for_bonus, for_task], axis=-1),
            policy_advantages=for_bonus[..., None],
            policy_weights=jnp.float32(real),
            value_weights=jnp.float32(real),
        )
        return self._train(state, trajectory, samples, jnp.float32(1))[0]

    @functools.cached_property
    def _model(self) -> ActorCritic:
        model = build_actor_critic(self.config, self.parts, self.spaces)
        return dataclasses.replace(model, critic=_TwoValues())


def _mean(values: jax.Array, chosen: jax.Array, or_else: jax.Array | None = None) -> jax.Array:
    chosen = flat(chosen)
    if or_else is not None:
        chosen = jnp.where(chosen.any(), chosen, flat(or_else))
    return flat(values).sum(where=chosen) / jnp.maximum(chosen.sum(), 1)
