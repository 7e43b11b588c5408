"""The states of all seeds of a run, on their devices."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.agents.base import Agent, State
from ecppo.errors import UsageError
from ecppo.kernels.backend import threads_per_call
from ecppo.run.compilation import MAX_CHUNK, Program, rates_of
from ecppo.run.layout import Layout
from ecppo.store.arrays import Arrays, MismatchError, from_arrays, is_key, to_arrays, under, within


class Seeds:
    """Constructing it compiles; `start` or `restore` then gives each group its state."""

    def __init__(self, agent: Agent, program: Program, layout: Layout) -> None:
        self._agent, self._env, self._layout = agent, program.env, layout
        self._rates = rates_of(agent.config)
        self._executables = [program.executables(group) for group in layout.groups]
        self._states: list[State] = []

    def start(self, weights: list[Any] | None) -> None:
        """With `weights` for each seed in place of untrained ones."""
        for group, executables in zip(self._layout.groups, self._executables, strict=True):
            ids = np.array(group.positions, np.uint32) + np.uint32(self._agent.config.seed)
            state = jax.block_until_ready(executables.init(ids, self._rates))
            self._env.raise_pending()
            if weights is not None:
                own = _stack([weights[position] for position in group.positions])
                state = state._replace(weights=jax.device_put(own, group.device))
            self._states.append(state)

    def restore(self, arrays: Arrays) -> None:
        for group, executables in zip(self._layout.groups, self._executables, strict=True):
            own = within("state", arrays, slice(group.positions.start, group.positions.stop))
            try:
                state = from_arrays(own, executables.state_shapes)
            except MismatchError as error:
                raise UsageError(
                    f"the checkpoint does not fit this run: {error}. Its settings, environment, "
                    "network, critic or optimiser has changed since it was trained."
                ) from None
            if self._env.on_host:
                snapshot = within(f"host/{group.positions.start}", arrays)
                state = _stack([self._reattach(_pick(state, 0), snapshot)])
            self._states.append(jax.device_put(state, group.device))

    def to_arrays(self) -> Arrays:
        by_group = [under("state", to_arrays(state)) for state in self._states]
        arrays = {
            name: np.concatenate([group.pop(name) for group in by_group])
            for name in list(by_group[0])
        }
        for position, state in enumerate(self._states if self._env.on_host else []):
            arrays |= under(f"host/{position}", self._env.snapshot(_pick(state.env, 0)))
        return arrays

    def weights(self, position: int) -> Any:
        """A copy, since the next chunk reuses the state's memory."""
        groups = self._layout.groups
        number = next(n for n, group in enumerate(groups) if position in group.positions)
        return _pick(self._states[number].weights, position - groups[number].positions.start)

    def advance(self, updates: int) -> np.ndarray:
        """Train every seed for `updates` more, and give the metrics [seeds, updates, metrics]."""
        groups, threads = len(self._states), self._layout.threads
        # Three seeds keep two threads busy if each seed's work comes in two pieces.
        pieces = max(min(threads, updates) if groups % threads else 1, -(-updates // MAX_CHUNK))
        tasks: list[list[Future[np.ndarray]]] = [[] for _ in range(groups)]
        with threads_per_call(self._layout.cores_per_seed), ThreadPoolExecutor(threads) as pool:
            for piece in np.array_split(np.arange(updates), pieces):
                for number, earlier in enumerate(tasks):
                    earlier.append(
                        pool.submit(self._advance_group, number, len(piece), earlier[-1:])
                    )
        self._env.raise_pending()
        return np.concatenate([np.hstack([task.result() for task in own]) for own in tasks])

    def _reattach(self, state: State, snapshot: Arrays) -> State:
        """Bring one seed's copies of a host environment back, or else start new episodes."""
        fresh = self._env.restore(state.env, snapshot, np.asarray(state.observations))
        return state if fresh is None else self._agent.restart_episodes(state, *fresh)

    def _advance_group(
        self, number: int, count: int, after: list[Future[np.ndarray]]
    ) -> np.ndarray:
        for task in after:
            task.result()
        advance = self._executables[number].advance
        self._states[number], metrics = advance(self._states[number], self._rates, np.int32(count))
        return np.asarray(metrics)[:, :count]


def _pick(tree: Any, seed: int) -> Any:
    return jax.tree.map(lambda x: x[seed] if is_key(x) else np.array(np.asarray(x)[seed]), tree)


def _stack(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)
