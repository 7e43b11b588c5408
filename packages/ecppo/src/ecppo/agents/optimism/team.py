"""Collects with two policies. Each environment follows one of them for a whole episode."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ecppo.envs.base import Score, Step
from ecppo.learning.collect import ActingCarry, Carry, Collector, SampledActions, StepFunction
from ecppo.learning.state import State
from ecppo.learning.trajectory import Trajectory
from ecppo.learning.transitions import Moment


class Roles(NamedTuple):
    """These mark the environments that the scout plays, now and in their next episodes."""

    now: jax.Array
    next: jax.Array


class Scouting(NamedTuple):
    """These are the `notes` of the task's trajectory."""

    steps: jax.Array
    """It marks the steps [T, N] that the scout played."""
    next: jax.Array
    """It marks the environments [N] that the scout plays next."""
    observations: jax.Array
    """The steps acted on these raw observations, [T, N, features]."""
    state: State
    """This is the scout's state after the rollout."""
    trajectory: Trajectory
    """It holds all steps as the scout saw them, with the `note` of each next observation."""


@dataclass(frozen=True, kw_only=True)
class Team(Collector):
    scout: Collector
    as_scout: Callable[[State], State]
    roles: Callable[[State], Roles]
    note: Callable[[State, jax.Array], Any]
    """It takes the state at the rollout's start, and raw observations."""

    def choose(
        self, start: State, carry: ActingCarry, moment: Moment, counted: jax.Array | None = None
    ) -> tuple[SampledActions, ActingCarry]:
        other, roles = self.as_scout(start), self.roles(start)
        alone = carry._replace(moments=other.weights.observation_moments, memory=None)
        scouting = jnp.where(carry.restarted, roles.next, roles.now)
        own, carry = super().choose(start, carry, moment, ~scouting | (moment.time == 0))
        theirs, _ = self.scout.choose(other, alone, moment)
        return own._replace(actions=_by_env(scouting, theirs.actions, own.actions)), carry

    def _play(
        self, state: State, step_env: StepFunction, inputs: Any, noise: jax.Array
    ) -> tuple[State, Trajectory]:
        other, roles = self.as_scout(state), self.roles(state)

        def advance(carry: tuple[Any, Carry, Carry, jax.Array], each: Any) -> tuple[Any, Any]:
            (env, own, scouts, scouting), (time, for_move) = carry, each
            drawn = _by_env(scouting, scouts.policy_step.actions, own.policy_step.actions)
            env, actions, step = step_env(env, drawn, for_move)
            following = jnp.where(step.score.over, roles.next, scouting)
            acted_on = own.observations
            # A scout that runs far off must not stretch the scale on which the policy sees.
            own, record = self.advance(
                state, noise, own, time, actions, _unscored(step, scouting), counted=~following
            )
            scouts, theirs = self.scout.advance(other, noise, scouts, time, actions, step)
            theirs["notes"] = self.note(state, step.observation)
            return (env, own, scouts, following), (record, theirs, scouting, acted_on)

        times = jnp.arange(self.config.rollout_steps, dtype=jnp.int32)
        first = state.env, self.begin(state, noise), self.scout.begin(other, noise), roles.now
        (env, own, scouts, scouting), by_step = jax.lax.scan(advance, first, (times, inputs))
        record, theirs, scouted, raw = by_step
        state, trajectory = self.finish(state._replace(env=env), own, record)
        notes = Scouting(scouted, scouting, raw, *self.scout.finish(other, scouts, theirs))
        return _with_last_returns_filled(state, scouting), trajectory._replace(notes=notes)


def _by_env(scouting: jax.Array, scouts: jax.Array, own: jax.Array) -> jax.Array:
    return jnp.where(jnp.expand_dims(scouting, range(1, own.ndim)), scouts, own)


def _unscored(step: Step, scouting: jax.Array) -> Step:
    """A scout's episodes are not the policy's, and are not reported."""
    points, over = step.score
    scalars = {name: jnp.where(scouting, jnp.nan, values) for name, values in step.scalars.items()}
    return step._replace(
        game=Score(jnp.where(scouting, 0.0, points), over & ~scouting), scalars=scalars
    )


def _with_last_returns_filled(state: State, scouting: jax.Array) -> State:
    """Start an environment that stops scouting from the others' mean, not a stale return."""
    last = state.episodes.returns.last
    filled = jnp.where(scouting & ~scouting.all(), last.mean(where=~scouting), last)
    returns = state.episodes.returns._replace(last=filled)
    return state._replace(episodes=state.episodes._replace(returns=returns))
