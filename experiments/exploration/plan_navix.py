"""Tell whether a Navix task can be solved, by a breadth-first search of its true states."""

import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import jax
import jax.numpy as jnp
import navix
import numpy as np
from script_support import run_script

_BATCH = 64


def shortest_solution(start: Any, successors: Callable[[Any], Any]) -> tuple[int | None, int]:
    """The steps to the first reward, or None if no state has one, and the states searched."""

    def pick(tree: Any, index: Any) -> Any:
        return jax.tree.map(lambda leaf: leaf[index], tree)

    frontier, depth = [jax.device_get(start)], 0
    seen: set[bytes] = set()
    while frontier:
        depth, current, frontier = depth + 1, frontier, []
        for first in range(0, len(current), _BATCH):
            batch = current[first : first + _BATCH]
            batch += batch[:1] * (_BATCH - len(batch))
            after = jax.device_get(successors(jax.tree.map(lambda *x: np.stack(x), *batch)))
            if (after.reward > 0).any():
                return depth, len(seen)
            parts = [x.reshape(len(x), -1) for x in jax.tree.leaves(after.state.entities)]
            for index, world in enumerate(map(bytes, np.hstack(parts))):
                if world not in seen and after.step_type[index] == 0:
                    seen.add(world)
                    frontier.append(pick(after, index))
    return None, len(seen)


def main(task: str, /, layouts: int = 4, drop: bool = True) -> None:
    """Print each layout's shortest solution.

    Args:
        task: Such as Navix-KeyCorridorS3R3-v0.
        layouts: How many to search.
        drop: Whether to try dropping things, which multiplies the states of a large room.
    """
    env = navix.make(task, max_steps=10**6, observation_fn=navix.observations.none)
    actions = [i for i, action in enumerate(env.action_set) if drop or action.__name__ != "drop"]

    @jax.jit
    def successors(timesteps: Any) -> Any:
        each = jax.vmap(jax.vmap(env.step, (None, 0)), (0, None))(timesteps, jnp.array(actions))
        return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), each)

    for seed in range(layouts):
        steps, states = shortest_solution(env.reset(jax.random.PRNGKey(seed)), successors)
        found = "no solution" if steps is None else f"solved in {steps} steps"
        print(f"navix {version('navix')}, layout {seed}: {found}, after {states:,} states")


if __name__ == "__main__":
    sys.exit(run_script(main))
