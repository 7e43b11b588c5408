"""Collects with two policies. Both see every copy, and each copy obeys one for a whole episode."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ecppo.envs.base import Score, Step
from ecppo.learning.collect import Carry, Collector, Move
from ecppo.learning.model import Model
from ecppo.learning.state import State
from ecppo.learning.trajectory import Trajectory


class Roles(NamedTuple):
    """For each copy, whether a scout plays it."""

    now: jax.Array
    next: jax.Array
    """In its next episode."""

    def _stored_as(self) -> dict[str, jax.Array]:
        return {"now": self.now, "next": self.next}


class Scouting(NamedTuple):
    """The `notes` of the task's trajectory."""

    steps: jax.Array
    """[T, N]: those that a scout played."""
    trajectory: Trajectory
    """The same steps as the scout saw them."""
    next: jax.Array
    """[N]: the copies that a scout plays next."""


@dataclass(frozen=True, kw_only=True)
class Team(Collector):
    scout: Collector
    as_scout: Callable[[State], State]
    roles: Callable[[State], Roles]
    note: Callable[[State, jax.Array], Any]
    """What to keep of the observations that each step is followed by."""

    def _play(
        self, state: State, move: Move, inputs: Any, noise: jax.Array
    ) -> tuple[State, Trajectory]:
        other, (scouting, wanted) = self.as_scout(state), self.roles(state)

        def advance(carry: tuple[Any, Carry, Carry, jax.Array], each: Any) -> tuple[Any, Any]:
            (env, own, scouts, scouting), (time, for_move) = carry, each
            drawn = _by_copy(scouting, scouts.response.actions, own.response.actions)
            env, actions, step = move(env, drawn, for_move)
            own, record = self.advance(state, noise, own, time, actions, _unscored(step, scouting))
            scouts, theirs = self.scout.advance(other, noise, scouts, time, actions, step)
            theirs["notes"] = self.note(state, step.observation)
            following = jnp.where(step.score.over, wanted, scouting)
            return (env, own, scouts, following), (record, theirs, scouting)

        times = jnp.arange(self.config.rollout_steps, dtype=jnp.int32)
        first = state.env, self.begin(state, noise), self.scout.begin(other, noise), scouting
        (env, own, scouts, scouting), by_step = jax.lax.scan(advance, first, (times, inputs))
        state, trajectory = self.finish(state._replace(env=env), own, by_step[0])
        notes = Scouting(by_step[2], self.scout.finish(other, scouts, by_step[1])[1], scouting)
        return state, trajectory._replace(notes=notes)


def _by_copy(scouting: jax.Array, scouts: jax.Array, own: jax.Array) -> jax.Array:
    return jnp.where(jnp.expand_dims(scouting, range(1, own.ndim)), scouts, own)


def _unscored(step: Step, scouting: jax.Array) -> Step:
    """A scout's episodes are not the policy's, and are not reported."""
    points, over = step.score
    scalars = {name: jnp.where(scouting, jnp.nan, values) for name, values in step.scalars.items()}
    return step._replace(
        game=Score(jnp.where(scouting, 0.0, points), over & ~scouting), scalars=scalars
    )
