"""Puts pools behind the `Environment` contract."""

import contextlib
import warnings
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.envs.base import Environment, Restart, Step
from ecppo.envs.host.callbacks import call_host
from ecppo.envs.host.pool import Outcome, Pool, Reader, View
from ecppo.envs.host.statistics import unsaved_statistics
from ecppo.envs.host.trials import RandomPlayer, agree
from ecppo.envs.masks import choices_of, empty_mask_error
from ecppo.envs.randomness import global_state, warn_of_global_draws
from ecppo.envs.ranges import require_in_range
from ecppo.errors import UsageError
from ecppo.plugins import blame

_WATCHED_CALLS = 64
"""So many calls are all watched for global draws, and after them one in so many."""


@dataclass
class _OpenPool:
    pool: Pool
    ages: np.ndarray
    steps: int = 0
    stages: list[tuple[int, float]] = field(default_factory=list)
    """At which of `steps` the curriculum set the attributes for which share of the budget."""


class HostEnvironment(Environment):
    """An adapter says how to open a pool.

    The state is only a handle to a pool: the bits of the first key that `reset` was given.
    """

    on_host = True
    idles = False
    """Whether its pools take steps that only reset."""

    def __init__(self, reader: Reader) -> None:
        self.reader, self.spaces = reader, reader.spaces
        self._choices = choices_of(self.spaces.actions) if self.spaces.masked else None
        self._open: dict[bytes, _OpenPool] = {}
        self._evaluation: HostEnvironment | None = None
        self._failure: BaseException | None = None
        self._calls, self._used_global_rng, self._warned = 0, False, False
        self._logged: np.ndarray | None = None
        self._curriculum: Callable[[float], Mapping[str, Any]] | None = None

    @abstractmethod
    def open_pool(self, seeds: np.ndarray) -> Pool:
        """Open a pool with an environment for each of `seeds`, which its `reset` gets too."""

    @abstractmethod
    def twin(self) -> "HostEnvironment":
        """Make the environment for evaluation, and warn if it differs from this one."""

    def of(self, made: Any) -> Self:
        self.unsaved_state = unsaved_statistics(made)
        return super().of(made)

    def reset(self, keys: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array | None]:
        if self.fixed_size not in (None, len(keys)):
            raise UsageError(f"the vector has {self.fixed_size} environments, not {len(keys)}.")
        handle = jax.random.key_data(keys[0])
        view = self._call(self._start, self.reader.blank_view(len(keys)), handle, _seeds(keys))
        return handle, self._flatten(view.parts), view.masks

    def step(self, keys: jax.Array, state: jax.Array, actions: jax.Array) -> tuple[jax.Array, Step]:
        blank = self.reader.blank_outcome(len(actions))
        blank.terminated[:] = True  # After a failure, so that evaluation's loop ends.
        if blank.game is not None:
            blank.game.over[:] = True
        # Passing the handle through the callback orders the steps.
        state, outcome = self._call(
            self._advance, (np.zeros(state.shape, "u4"), blank), state, _seeds(keys), actions
        )
        final_masks = outcome.final_masks
        if final_masks is not None:
            ended = outcome.terminated | outcome.truncated
            final_masks = jnp.where(ended[:, None], final_masks, outcome.view.masks)
        return state, Step(
            self._flatten(outcome.view.parts),
            outcome.rewards,
            outcome.terminated,
            outcome.truncated,
            self._flatten(outcome.finals),
            outcome.view.masks,
            outcome.idle if self.idles else None,
            dict(zip(self.reader.log_info, outcome.scalars.T, strict=True)),
            outcome.game,
            final_masks,
        )

    def follow(self, curriculum: Callable[[float], Mapping[str, Any]]) -> None:
        self._curriculum = curriculum

    def enter_stage(self, state: Any, spent: float, values: Mapping[str, Any]) -> None:
        opened = self._open[_pool_id(state)]
        opened.pool.set_attributes(values)
        opened.stages.append((opened.steps, spent))

    def for_evaluation(self) -> Environment:
        if self._evaluation is None:
            self._evaluation = self.twin()
            self._evaluation._warned = True
        return self._evaluation

    def render(self, state: Any) -> np.ndarray:
        with blame("drawing the environment"):
            image = self._open[_pool_id(state)].pool.render()
        return super().render(state) if np.ndim(image) != 3 else np.array(image[..., :3], np.uint8)

    def snapshot(self, state: Any) -> dict[str, np.ndarray]:
        opened = self._open[_pool_id(state)]
        snapshot = opened.pool.snapshot()
        if not opened.stages:
            return snapshot
        # A replay needs the stages from the one in which the oldest unfinished episode began.
        oldest = opened.steps - snapshot.get("lengths", np.zeros(1, int)).max()
        earlier = sum(step < oldest for step, _ in opened.stages)
        del opened.stages[: max(earlier - 1, 0)]
        steps, spent = map(np.array, zip(*opened.stages, strict=True))
        return snapshot | {"stage_ages": opened.steps - steps, "stage_spent": spent}

    def restore(
        self, state: Any, snapshot: dict[str, np.ndarray], observations: np.ndarray
    ) -> Restart | None:
        if (fresh := self._replay_or_restart(state, snapshot, observations)) is None:
            return None
        cause = "The state of a vector environment or an EnvPool cannot be saved"
        if "actions" in snapshot:
            cause = (
                "Replaying the unfinished episodes led to other observations, so the environment "
                "does not depend on its seed and actions alone"
            )
        warnings.warn(
            f"{cause}. Training goes on with fresh episodes, and so not exactly as an unbroken run "
            "would.",
            stacklevel=1,
        )
        return fresh

    def _replay_or_restart(
        self, state: Any, snapshot: dict[str, np.ndarray], observations: np.ndarray
    ) -> Restart | None:
        mixed = np.random.SeedSequence([int(seed) for seed in snapshot["seeds"]])
        seeds = mixed.generate_state(len(snapshot["seeds"]))
        opened = self._replace(state, seeds)
        stages = []
        if self._curriculum is not None and "stage_ages" in snapshot:
            pairs = zip(
                snapshot["stage_ages"].tolist(), snapshot["stage_spent"].tolist(), strict=True
            )
            opened.stages = [(-age, spent) for age, spent in pairs]
            stages = [(-step, self._curriculum(spent)) for step, spent in opened.stages]
        view = opened.pool.replay(snapshot, stages)
        if view and np.array_equal(self._flatten(view.parts), observations, equal_nan=True):
            opened.ages[:] = snapshot["lengths"]
            return None
        if stages:
            opened.pool.set_attributes(stages[-1][1])
        view = self._checked(opened.pool.reset(seeds), opened.ages)
        return self._flatten(view.parts), jax.device_put(view.masks)

    def raise_pending(self) -> None:
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure
        if self._used_global_rng and not self._warned:
            self._warned = True
            warn_of_global_draws("Draw from self.np_random, after super().reset(seed=seed).")

    def close(self, state: Any) -> None:
        if opened := self._open.pop(_pool_id(state), None):
            opened.pool.close()

    def shutdown(self) -> None:
        with contextlib.ExitStack() as closing:  # One that fails to close leaves no other open.
            while self._open:
                closing.callback(self._open.popitem()[1].pool.close)
            if self._evaluation is not None:
                self._evaluation._logged = None
                closing.callback(self._evaluation.shutdown)
        logged, self._logged = self._logged, None
        if logged is not None and not logged.all():
            names = ", ".join(np.array(self.reader.log_info)[~logged])
            warnings.warn(f"log_info names {names}, which no step's info held.", stacklevel=1)

    def warn_if_stateful(self) -> None:
        """Warn if new instances all play one seed alike, but differently the second time."""
        size = self.fixed_size or 1
        player, seeds = RandomPlayer(self.reader, size), np.arange(size, dtype=np.uint32)
        with contextlib.closing(self.open_pool(seeds)) as pool:
            first, again = player.play(pool), player.play(pool)
        if agree(first, again):
            return
        with contextlib.closing(self.open_pool(seeds)) as pool:
            is_noise = not agree(first, player.play(pool))
        if not is_noise:
            warnings.warn(
                "The environment played one seed differently the second time, so it keeps state "
                "from one episode to the next. Evaluation plays in new instances, where that state "
                "starts anew.",
                stacklevel=1,
            )

    def _flatten(self, parts: list[Any]) -> jax.Array:
        return self.spaces.flatten(self.reader.nest(parts))

    def _call(self, function: Callable[..., Any], blank: Any, *arguments: jax.Array) -> Any:
        """Call the host.

        XLA would hide an exception, so keep it and answer `blank` from then on.
        """

        def guarded(*values: np.ndarray) -> Any:
            if self._failure is not None:
                return blank
            self._calls += 1
            watched = self._calls < _WATCHED_CALLS or self._calls % _WATCHED_CALLS == 0
            before = global_state() if watched else None
            try:
                result = function(*values)
            except BaseException as error:
                self._failure = error
                return blank
            self._used_global_rng |= watched and before != global_state()
            return result

        return call_host(guarded, blank, *arguments)

    def _replace(self, handle: Any, seeds: np.ndarray) -> _OpenPool:
        self.close(handle)
        opened = self._open[_pool_id(handle)] = _OpenPool(
            self.open_pool(seeds), np.zeros(len(seeds), int)
        )
        members = [id(env) for other in self._open.values() for env in other.pool.members()]
        if len(set(members)) < len(members):
            raise UsageError(self.sharing_message())
        return opened

    def sharing_message(self) -> str:
        """Return the message for two environments that turn out to be one object."""
        return (
            "the factory returns the same Gymnasium environment each time. Construct a new one in "
            "it, or pass the environment itself."
        )

    def _start(self, handle: np.ndarray, seeds: np.ndarray) -> View:
        opened = self._replace(handle, seeds)
        if self._curriculum is not None:
            opened.pool.set_attributes(self._curriculum(0.0))
        return self._checked(opened.pool.reset(seeds), opened.ages)

    def _advance(
        self, handle: np.ndarray, seeds: np.ndarray, actions: np.ndarray
    ) -> tuple[np.ndarray, Outcome]:
        opened = self._open[handle.tobytes()]
        outcome = opened.pool.step(actions, seeds)
        opened.steps += 1
        if self.spaces.masked:
            restarted = outcome.terminated | outcome.truncated | outcome.idle
            opened.ages = np.where(restarted, 0, opened.ages + 1)
        # An idle environment shows its final observation, which nothing acts on.
        acted_on = ~(outcome.terminated | outcome.truncated) if self.idles else slice(None)
        self._checked(outcome.view, opened.ages, acted_on)
        if self.reader.log_info:
            found = ~np.isnan(outcome.scalars).all(axis=0)
            self._logged = found if self._logged is None else found | self._logged
        return handle, outcome

    def _checked(self, view: View, ages: np.ndarray, acted_on: Any = slice(None)) -> View:
        if self.spaces.integer_ranges():
            require_in_range(self.spaces, self.reader.nest([part[acted_on] for part in view.parts]))
        if view.masks is not None and not (usable := (view.masks @ self._choices).all(-1)).all():
            raise empty_mask_error(int(ages[usable.argmin()]))
        return view


def _pool_id(handle: Any) -> bytes:
    return np.asarray(handle).tobytes()


def _seeds(keys: jax.Array) -> jax.Array:
    return jax.random.key_data(keys)[:, 0]
