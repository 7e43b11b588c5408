"""An agent's update cut into steps, for a loop that is not ours: act, record, and then learn."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.agents.actor_critic import ActorCritic, Keys
from ecppo.agents.registry import training_agent
from ecppo.config.parts import Parts
from ecppo.config.settings import FilledConfig
from ecppo.core.spaces import Spaces
from ecppo.envs.base import Environment, Step
from ecppo.errors import UsageError
from ecppo.learning.collect import Chosen, Moment, Recording
from ecppo.learning.model import observe
from ecppo.learning.state import Metrics, State
from ecppo.run.capacity import explaining_exhaustion, require_room
from ecppo.run.compilation import compiled_for, with_quick_keys
from ecppo.run.warm_start import first_weights
from ecppo.runtime import guard_forks, require_unforked
from ecppo.store.learner_file import Loop


class Buffer(NamedTuple):
    """The rollout so far, as NumPy arrays [T, N, ...]. Observations are flat and raw."""

    observations: Any
    masks: Any
    actions: Any
    log_probs: Any
    rewards: Any
    terminated: Any
    truncated: Any
    finals: Any
    final_masks: Any
    """They allow nothing where they are unknown."""
    idle: Any

    def _stored_as(self) -> dict[str, Any]:
        return {
            "observations": self.observations,
            "masks": self.masks,
            "actions": self.actions,
            "log_probs": self.log_probs,
            "rewards": self.rewards,
            "terminated": self.terminated,
            "truncated": self.truncated,
            "final_observations": self.finals,
            "final_masks": self.final_masks,
            "idle": self.idle,
        }


class _Blank(Environment):
    """Stands in where an agent wants an environment, to learn the shapes of its state."""

    def __init__(self, spaces: Spaces) -> None:
        self.spaces = spaces

    def reset(self, keys: jax.Array) -> tuple[None, jax.Array, jax.Array | None]:
        spaces, count = self.spaces, len(keys)
        observations = jnp.zeros((count, spaces.features), "u1" if spaces.bytes_kept else "f4")
        return (
            None,
            observations,
            jnp.ones((count, spaces.actions.size), bool) if spaces.masked else None,
        )

    def step(self, keys: jax.Array, state: None, actions: jax.Array) -> tuple[None, Step]:
        _, blank, mask = self.reset(keys)
        no = jnp.zeros(len(keys), bool)
        return None, Step(blank, jnp.float32(no), no, no, blank, mask, None, {}, final_mask=mask)


class Stepwise:
    """Constructing it compiles the update, so that no fault or long pause comes in mid-loop."""

    def __init__(self, config: FilledConfig, parts: Parts, spaces: Spaces, loop: Loop) -> None:
        require_unforked()
        guard_forks()
        agent = training_agent(config, parts, _Blank(spaces))
        if not isinstance(agent, ActorCritic) or not agent.update.__module__.startswith("ecppo."):
            raise UsageError(
                f"agent {config.agent} has an update of its own, which steps an environment. A "
                "Learner needs a built-in agent, or a subclass of ecppo.Ppo that keeps update."
            )
        # NumPy holds each step's observation and final one, and JAX a copy with the following.
        rows = 5 * config.batch_size * spaces.features * (1 if spaces.bytes_kept else 4)
        require_room(agent, {"the observations (lower num_envs or rollout_steps)": rows})
        agent._plan.warn_of_plain_jax(config.backend)
        self.agent, self._loop = agent, loop
        self.flatten, self.choose = jax.jit(spaces.flatten), jax.jit(self._choose)
        self.restart = jax.jit(lambda s: agent.restart_episodes(s, s.observations, s.episodes.mask))
        init, learn = (jax.jit(with_quick_keys(agent, each)) for each in (self._init, self._learn))
        with explaining_exhaustion(agent):
            self.first_state = jax.block_until_ready(init(jax.random.key(config.seed)))
            lowered = learn.lower(self.first_state, self.blank_buffer(), np.float32(1))
            self.learn = compiled_for(agent, lowered)

    def warm_state(self) -> State:
        """`first_state`, with the weights of the setting `init`."""
        return self.first_state._replace(weights=jax.device_put(first_weights(self.agent)[0]))

    def blank_buffer(self) -> Buffer:
        state, length = self.first_state, self.agent.config.rollout_steps
        actions, count = self.agent.spaces.actions, len(state.observations)
        outputs = jax.ShapeDtypeStruct((count, actions.size), np.float32)
        drawn = jax.eval_shape(actions.sample, state.weights.params.distribution, outputs, outputs)
        numbers, flags = np.zeros(count, np.float32), np.zeros(count, bool)
        seen, mask = state.observations, state.episodes.mask
        idle = flags if self._loop.autoreset_mode == "NextStep" else None
        step = Buffer(seen, mask, drawn, numbers, numbers, flags, flags, seen, mask, idle)
        return jax.tree.map(lambda like: np.zeros((length, *like.shape), like.dtype), step)

    def _init(self, key: jax.Array) -> State:
        state = self.agent.init(_Blank(self.agent.spaces), key)
        # The statistics have counted the blank observations.
        fresh = self.agent._model.first_moments()
        return state._replace(weights=state.weights._replace(observation_moments=fresh))

    def _choose(
        self,
        state: State,
        carried: Any,
        time: Any,
        ends: Any,
        budget: Any,
        observations: Any,
        mask: Any,
    ) -> tuple[jax.Array, jax.Array, Chosen]:
        """The flat observations, the environment's actions, and what the next step must carry.

        `ends` are the copies whose episodes ended in the step before, and in any of this rollout.
        """
        ended, restarted = ends
        flat, (moments, memory) = self.agent.spaces.flatten(observations), carried
        memory = None if memory is None else jnp.where(ended[:, None], 0.0, memory)
        key = jax.random.fold_in(Keys.of(state).rollout, time)
        moment = Moment(moments, memory, flat, mask, key, time, restarted)
        chosen = self.agent._collector(budget).choose(state, moment)
        return flat, self.agent.spaces.actions.to_env(chosen.actions), chosen

    def _learn(self, state: State, buffer: Buffer, budget: jax.Array) -> tuple[State, Metrics]:
        # After the last step nothing has been reset yet, and nothing is drawn under the next mask.
        following = jnp.concatenate([buffer.observations[1:], buffer.finals[-1:]])
        masks = jax.tree.map(lambda masks: jnp.concatenate([masks[1:], masks[-1:]]), buffer.masks)
        steps = Step(
            following,
            buffer.rewards,
            buffer.terminated,
            buffer.truncated,
            buffer.finals,
            masks,
            buffer.idle,
            scalars={},
            final_mask=buffer.final_masks,
        )
        moments = state.weights.observation_moments
        moments = jax.lax.cond(
            state.update == 0, observe, lambda same, _: same, moments, buffer.observations[0]
        )
        state = state._replace(
            weights=state.weights._replace(observation_moments=moments),
            observations=buffer.observations[0],
            episodes=state.episodes._replace(
                mask=jax.tree.map(lambda masks: masks[0], buffer.masks)
            ),
        )
        recording = Recording(buffer.actions, buffer.log_probs, steps)
        agent = self.agent
        state, metrics = agent._improve(*agent._collector(budget).replay(state, recording), budget)
        return agent._keep_plastic(state, metrics) if self._loop.endless else state, metrics
