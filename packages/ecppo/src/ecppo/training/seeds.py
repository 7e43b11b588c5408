"""The states of all seeds of a run, on their devices."""

import functools
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.agents.base import Agent
from ecppo.core.arrays import (
    Arrays,
    MismatchError,
    from_arrays,
    is_key,
    leaf_names,
    to_arrays,
    under,
    within,
)
from ecppo.core.ring import rings_in, rows_in, with_rows, without_rows
from ecppo.errors import UsageError
from ecppo.kernels.backend import threads_per_call
from ecppo.learning.state import State
from ecppo.learning.transitions import Transitions
from ecppo.migrations.states import fresh_states, upgrade_state
from ecppo.policies.policy import policy_arrays
from ecppo.store.segments import Segments
from ecppo.training.compilation import MAX_CHUNK, Program, traced_hyperparameters
from ecppo.training.layout import Layout

_Stage = tuple[float, dict[str, Any]]
"""A share of the budget, and the curriculum's values for it."""


class Seeds:
    """The seeds' states. Constructing it compiles, and `start` or `restore` then fills it."""

    def __init__(self, agent: Agent, program: Program, layout: Layout) -> None:
        self._agent, self._env, self._layout = agent, program.env, layout
        self._program = program
        self._hyperparameters = traced_hyperparameters(agent.config)
        self._executables = [program.executables(group) for group in layout.groups]
        self._states: list[State] = []

    def start(self, weights: list[Any] | None, log: Transitions | None = None) -> None:
        """Initialise every seed, with its entry of `weights`, if given, in place of random ones."""
        for group, executables in zip(self._layout.groups, self._executables, strict=True):
            ids = np.array(group.positions, np.uint32) + np.uint32(self._agent.config.seed)
            state = jax.block_until_ready(
                executables.init(ids, self._hyperparameters, self._program.first_params)
            )
            self._env.raise_pending()
            if weights is not None:
                own = _stack([weights[position] for position in group.positions])
                # Compiled, so that no two parts of the state share a buffer, which is donated.
                with_weights = jax.jit(
                    jax.vmap(self._agent.with_weights), donate_argnums=0, keep_unused=True
                )
                state = with_weights(state, jax.device_put(own, group.device))
            if log is not None:
                state = self._program.with_log(
                    state, self._hyperparameters, log, is_warm=weights is not None
                )
            self._states.append(jax.block_until_ready(state))

    def restore(self, arrays: Arrays, segments: Segments) -> None:
        first = self._agent.config.seed
        for group, executables in zip(self._layout.groups, self._executables, strict=True):
            own = within("state", arrays, slice(group.positions.start, group.positions.stop))
            fresh = functools.partial(
                fresh_states, self._agent, [first + n for n in group.positions]
            )
            shapes = without_rows(executables.state_shapes)
            own = upgrade_state(own, int(arrays["format_version"]), leaf_names(shapes), fresh)
            try:
                state = from_arrays(own, shapes)
            except MismatchError as error:
                raise UsageError(
                    f"the checkpoint does not fit this run: {error}. Its settings, or a part "
                    "such as its network or optimiser, has changed since it was trained."
                ) from None
            if self._env.on_host:
                snapshot = within(f"host/{group.positions.start}", arrays)
                state = self._with_envs_restored(state, self._env.restore, snapshot)
            rows = []
            for n, like in enumerate(rows_in(executables.state_shapes)):
                seeds = zip(group.positions, rings_in(state)[n].written.tolist(), strict=True)
                rows.append(
                    _stack([segments.load(f"{at}.{n}", arrays, like, w) for at, w in seeds])
                )
            self._states.append(jax.device_put(with_rows(state, rows), group.device))

    def to_arrays(self, segments: Segments) -> Arrays:
        """Return a checkpoint's arrays. The rows of any ring buffer go to `segments`."""
        by_group = [under("state", to_arrays(without_rows(state))) for state in self._states]
        arrays = {
            name: np.concatenate([group.pop(name) for group in by_group])
            for name in list(by_group[0])
        }
        for position, state in enumerate(self._states if self._env.on_host else []):
            arrays |= under(f"host/{position}", self._env.snapshot(_take_seed(state.env, 0)))
        for group, state in zip(self._layout.groups, self._states, strict=True):
            for n, ring in enumerate(rings_in(state)):
                for seed, position in enumerate(group.positions):
                    arrays |= segments.save(f"{position}.{n}", ring, seed)
        return arrays

    def weights(self, position: int) -> Any:
        return self._copy_field(position, "weights")

    def ending(self, position: int) -> tuple[Any, np.ndarray]:
        return self.weights(position), self._copy_field(position, "observations")

    def policy_arrays(self, position: int) -> Arrays:
        return policy_arrays(self.weights(position), self._copy_field(position, "late_states"))

    def stages(self, first: int, count: int) -> list[_Stage] | None:
        """Return the curriculum's values for these updates, or None without a curriculum."""
        if (curriculum := self._program.curriculum) is None:
            return None
        shares = (update / self._agent.config.updates for update in range(first, first + count))
        return [(spent, curriculum(spent)) for spent in shares]

    def advance(self, updates: int, stages: list[_Stage] | None) -> Arrays:
        """Train every seed for `updates` more, and give each metric [seeds, updates]."""
        if self._env.was_interrupted:  # Only a run of one seed lends its instance.
            state = self._with_envs_restored(self._states[0], self._env.reclaim)
            self._states[0] = jax.device_put(state, self._layout.groups[0].device)
        groups, threads = len(self._states), self._layout.threads
        # Three seeds keep two threads busy if each seed's work comes in two pieces.
        pieces = max(min(threads, updates) if groups % threads else 1, -(-updates // MAX_CHUNK))
        tasks: list[list[Future[np.ndarray]]] = [[] for _ in range(groups)]
        with threads_per_call(self._layout.cores_per_seed), ThreadPoolExecutor(threads) as pool:
            for piece in np.array_split(np.arange(updates), pieces):
                own = stages and [stages[update] for update in piece]
                for number, earlier in enumerate(tasks):
                    earlier.append(
                        pool.submit(self._advance_group, number, len(piece), own, earlier[-1:])
                    )
        self._env.raise_pending()
        table = np.concatenate([np.hstack([task.result() for task in own]) for own in tasks])
        return {name: table[..., n] for n, name in enumerate(self._program.metric_names)}

    def _copy_field(self, position: int, field: str) -> Any:
        """Copy a field of one seed's state, since the next chunk reuses the state's memory."""
        groups = self._layout.groups
        number = next(n for n, group in enumerate(groups) if position in group.positions)
        return _take_seed(
            getattr(self._states[number], field), position - groups[number].positions.start
        )

    def _with_envs_restored(self, stacked: State, restore: Callable, *snapshot: Arrays) -> State:
        """Restore one seed's host environments, or else start new episodes in them."""
        state = _take_seed(without_rows(stacked), 0)
        fresh = restore(state.env, *snapshot, np.asarray(state.observations))
        state = state if fresh is None else self._agent.restart_episodes(state, *fresh)
        return with_rows(_stack([state]), rows_in(stacked))

    def _advance_group(
        self, number: int, count: int, stages: list[_Stage] | None, after: list[Future[np.ndarray]]
    ) -> np.ndarray:
        for task in after:
            task.result()
        if stages is None:
            return self._call(number, {}, count)
        rows = []
        for spent, values in stages:
            if self._env.on_host:
                self._env.enter_stage(_take_seed(self._states[number].env, 0), spent, values)
            rows.append(self._call(number, {} if self._env.on_host else values, 1))
        return np.hstack(rows)

    def _call(self, number: int, params: dict[str, Any], count: int) -> np.ndarray:
        advance, state = self._executables[number].advance, self._states[number]
        self._states[number], metrics = advance(
            state, self._hyperparameters, params, np.int32(count)
        )
        return np.asarray(metrics)[:, :count, : len(self._program.metric_names)]


def _take_seed(tree: Any, seed: int) -> Any:
    return jax.tree.map(lambda x: x[seed] if is_key(x) else np.array(np.asarray(x)[seed]), tree)


def _stack(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)
