"""An agent's `explore` and `learn`, compiled for a user's loop."""

import functools
from typing import Any

import jax
import numpy as np

from ecppo.agents.base import definer
from ecppo.agents.building import training_agent
from ecppo.config.parts import Parts
from ecppo.config.settings import Config
from ecppo.core.ring import rows_in, with_rows, without_rows
from ecppo.core.spaces import Spaces
from ecppo.envs.base import StandIn, Step
from ecppo.errors import UsageError
from ecppo.learning.episodes import Returns
from ecppo.learning.state import Metrics, State
from ecppo.learning.transitions import Moment, Transitions, step_key
from ecppo.loops.packing import pack, unpack
from ecppo.runtime import guard_forks, require_unforked
from ecppo.store.learner_file import Loop
from ecppo.training.capacity import explain_out_of_memory, require_memory
from ecppo.training.compilation import compile_for_agent, start_from_log, with_planned_prng
from ecppo.training.logged import RunLog
from ecppo.training.runs import pretrained_weights
from ecppo.training.warm_start import first_weights


class Stepwise:
    """The compiled steps. The update compiles at once, so no error or pause comes in mid-loop."""

    def __init__(self, config: Config, parts: Parts, spaces: Spaces, loop: Loop) -> None:
        require_unforked()
        guard_forks()
        agent = training_agent(config, parts, StandIn(spaces))
        if "learn" not in vars(definer(type(agent), "learn", "update")):
            raise UsageError(
                f"agent {config.agent} has an update of its own, which steps an environment. A "
                "Learner needs an agent that defines learn in its place."
            )
        # NumPy holds each step's observation and next one, and JAX a copy with the following.
        rows = 5 * config.batch_size * spaces.features * (1 if spaces.bytes_kept else 4)
        require_memory(agent, {"the observations (lower num_envs or rollout_steps)": rows})
        agent.plan.warn_of_plain_jax(config.backend)
        self.agent, self._loop = agent, loop
        self.flatten, self._packed_explore = jax.jit(spaces.flatten), jax.jit(self._explore)
        self.begin_rollout, self.restart = jax.jit(agent.begin_rollout), jax.jit(self._restart)
        init = jax.jit(with_planned_prng(agent, functools.partial(agent.init, StandIn(spaces))))
        with explain_out_of_memory(agent):
            self.first_state = jax.block_until_ready(init(jax.random.key(config.seed)))
            rollout = self.blank_rollout()
            examples = Returns.start(config.num_envs), rollout, np.float32(1)
            step = rollout.observations, rollout.actions, rollout.extras
            self._explored = [rows[0].copy() for rows in jax.tree.leaves(step)]
            self._structure = jax.tree.structure(self.first_state)
            learn = jax.jit(with_planned_prng(agent, self._learn), donate_argnums=1)
            state = without_rows(self.first_state), rows_in(self.first_state)
            self.learn = compile_for_agent(agent, learn.lower(*state, *examples))

    def explore(self, leaves: list[Any], carry: Any, moment: Moment) -> tuple[list[Any], Any]:
        """Call the agent's `explore` on a state's leaves, which are quicker to pass than a tree.

        Return the flat observations, the actions and the extras' leaves in NumPy, and the carry.
        """
        packed, carry = self._packed_explore(leaves, carry, moment)
        return list(unpack(packed, self._explored)), carry

    def warm_state(self, log: RunLog | None) -> State:
        """Give `first_state` the weights of the setting `init` or else of the log, and the log."""
        weights = pretrained_weights(self.agent.config, log, False) or first_weights(self.agent)
        state = self.agent.with_weights(self.first_state, jax.device_put(weights[0]))
        if log is None:
            return state
        remember = jax.jit(functools.partial(start_from_log, self.agent, is_warm=True))
        return remember(state, log.transitions())

    def blank_rollout(self) -> Transitions:
        """Make NumPy arrays for the steps to be written into."""

        def one_step(state: State) -> Transitions:
            observations, mask = self._dummy_observations()
            numbers, flags = (
                np.zeros(len(observations), np.float32),
                np.zeros(len(observations), bool),
            )
            moment = Moment(observations, mask, flags, state.key, np.int32(0), np.float32(1))
            actions, extras, _ = self.agent.explore(
                state, self.agent.begin_rollout(state, None), moment
            )
            idle = flags if self._loop.autoreset_mode == "NextStep" else None
            return Transitions(
                observations, mask, actions, numbers, flags, flags, observations, mask, idle, extras
            )

        length, step = self.agent.config.rollout_steps, jax.eval_shape(one_step, self.first_state)
        return jax.tree.map(lambda like: np.zeros((length, *like.shape), like.dtype), step)

    def _dummy_observations(self) -> tuple[jax.Array, Any]:
        return StandIn(self.agent.spaces).reset(jax.numpy.zeros(self.agent.config.num_envs))[1:]

    def _restart(self, state: State) -> State:
        return self.agent.restart_episodes(state, *self._dummy_observations())

    def _explore(self, leaves: list[Any], carry: Any, moment: Moment) -> tuple[jax.Array, Any]:
        state = jax.tree.unflatten(self._structure, leaves)
        flat = self.agent.spaces.flatten(moment.observations)
        moment = moment._replace(observations=flat, key=step_key(state, moment.time))
        actions, extras, carry = self.agent.explore(state, carry, moment)
        results = zip(jax.tree.leaves((flat, actions, extras)), self._explored, strict=True)
        return pack([jax.numpy.asarray(array, like.dtype) for array, like in results]), carry

    def _learn(
        self,
        state: State,
        rows: list[Any],
        returns: Returns,
        rollout: Transitions,
        budget: jax.Array,
    ) -> tuple[State, Returns, Metrics]:
        """The `rows` of any ring buffer come apart from the state, and are changed in place."""
        observations, ends = rollout.next_observations, (rollout.terminated, rollout.truncated)
        steps = Step(observations, rollout.rewards, *ends, observations, None, None, {})
        returns, outcomes = jax.lax.scan(Returns.add, returns, steps)
        state, metrics = self.agent.learn(with_rows(state, rows), rollout, budget)
        if self._loop.endless:
            state = self.agent.keep_plastic(state, metrics)
        return state, returns, outcomes.metrics() | metrics
