"""The states of all seeds of a run, on their devices."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from ecppo.agents.ppo.agent import TrainState
from ecppo.agents.ppo.model import Weights
from ecppo.config.settings import Config
from ecppo.run.compilation import MAX_CHUNK, Program, rates_of
from ecppo.run.layout import Layout
from ecppo.store.checkpoint import Arrays, from_arrays, to_arrays


class Seeds:
    """Constructing it compiles; `start` or `restore` then gives each group its state."""

    def __init__(self, config: Config, program: Program, layout: Layout) -> None:
        self._config, self._env, self._layout = config, program.env, layout
        self._rates = rates_of(config)
        self._executables = [program.executables(group) for group in layout.groups]
        self._states: list[TrainState] = []

    def start(self) -> None:
        for group, executables in zip(self._layout.groups, self._executables, strict=True):
            ids = np.array(group.positions, np.uint32) + np.uint32(self._config.seed)
            self._states.append(jax.block_until_ready(executables.init(ids, self._rates)))
            self._env.raise_pending()

    def restore(self, arrays: Arrays) -> None:
        for group, executables in zip(self._layout.groups, self._executables, strict=True):
            first = group.positions.start
            part = slice(first, group.positions.stop)
            state = from_arrays(arrays, "state", executables.state_shapes, part)
            if self._env.on_host:
                prefix = f"host/{first}/"
                own = {n.removeprefix(prefix): a for n, a in arrays.items() if n.startswith(prefix)}
                self._env.restore(state.envs.state[0], own, state.envs.observations[0])
            self._states.append(jax.device_put(state, group.device))

    def to_arrays(self) -> Arrays:
        by_group = [to_arrays(state, "state") for state in self._states]
        arrays = {
            name: np.concatenate([group.pop(name) for group in by_group])
            for name in list(by_group[0])
        }
        for position, state in enumerate(self._states if self._env.on_host else []):
            snapshot = self._env.snapshot(state.envs.state[0])
            arrays |= {f"host/{position}/{name}": array for name, array in snapshot.items()}
        return arrays

    def weights(self, position: int) -> Weights:
        """A copy, since the next chunk reuses the state's memory."""
        groups = self._layout.groups
        number = next(n for n, group in enumerate(groups) if position in group.positions)
        offset = position - groups[number].positions.start
        return jax.tree.map(lambda leaf: _copy(leaf, offset), self._states[number].weights)

    def advance(self, updates: int) -> np.ndarray:
        """Train every seed for `updates` more, and give the metrics [seeds, updates, metrics]."""
        groups, threads = len(self._states), self._layout.threads
        # Three seeds keep two threads busy if each seed's work comes in two pieces.
        pieces = max(min(threads, updates) if groups % threads else 1, -(-updates // MAX_CHUNK))
        tasks: list[list[Future[np.ndarray]]] = [[] for _ in range(groups)]
        with ThreadPoolExecutor(threads) as pool:
            for piece in np.array_split(np.arange(updates), pieces):
                for number, earlier in enumerate(tasks):
                    earlier.append(
                        pool.submit(self._advance_group, number, len(piece), earlier[-1:])
                    )
        self._env.raise_pending()
        return np.concatenate([np.hstack([task.result() for task in own]) for own in tasks])

    def close(self) -> None:
        for state in self._states if self._env.on_host else []:
            self._env.close(state.envs.state[0])

    def _advance_group(
        self, number: int, count: int, after: list[Future[np.ndarray]]
    ) -> np.ndarray:
        for task in after:
            task.result()
        advance = self._executables[number].advance
        self._states[number], metrics = advance(self._states[number], self._rates, np.int32(count))
        return np.asarray(metrics)[:, :count]


def _copy(leaf: jax.Array, offset: int) -> Any:
    is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return leaf[offset] if is_key else np.array(np.asarray(leaf)[offset])
