"""Draw the supplement's Figure 4: value, uncertainty and visitation in FourRooms."""

import functools
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
from matplotlib import colormaps
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from reproduce_ecppo import STEPS_PER_UPDATE, UPDATES
from script_support import run_script

import ecppo

ENV = "FourRooms-misc"
LOGARITHMIC = ("uncertainty", "visitation density")


def policies_during_training(updates: list[int], **settings: Any) -> list[ecppo.Policy]:
    """The run has the paper's whole budget, which sets the learning rate, but stops early."""
    policies = []

    def keep(progress: ecppo.Result) -> bool:
        if progress.updates_done in updates:
            policies.append(progress.policy())
        return len(policies) == len(updates)

    ecppo.train(ENV, preset="paper", chunk_updates=1, callback=keep, **settings)
    return policies


def visitation(act: Any, env: Any, params: Any, walkers: int) -> np.ndarray:
    """The share of steps spent in each cell, as walkers follow `act` through many episodes."""

    def advance(carry: Any, key: jax.Array) -> Any:
        observations, states, counts = carry
        action_key, step_key = jax.random.split(key)
        counts = counts.at[states.pos[:, 0], states.pos[:, 1]].add(1)
        step = jax.vmap(functools.partial(env.step, params=params))
        keys = jax.random.split(step_key, walkers)
        observations, states, *_ = step(keys, states, act(observations, action_key))
        return (observations, states, counts), None

    reset_key, key = jax.random.split(jax.random.key(0))
    start = jax.vmap(lambda k: env.reset(k, params))(jax.random.split(reset_key, walkers))
    keys = jax.random.split(key, params.max_steps_in_episode)
    (*_, counts), _ = jax.lax.scan(advance, (*start, jnp.zeros(env.env_map.shape, int)), keys)
    return np.asarray(counts) / np.sum(counts)


def maps_of(policy: ecppo.Policy, env: Any, params: Any, walkers: int) -> dict[str, np.ndarray]:
    positions = np.moveaxis(np.indices(env.env_map.shape), 0, -1)
    goals = np.broadcast_to(env.goal_fixed, positions.shape)
    value, uncertainty = policy.value(np.concatenate([positions, goals], axis=-1))
    density = visitation(policy.act, env, params, walkers)
    maps = {"value": value, "uncertainty": uncertainty, "visitation density": jnp.array(density)}
    return {name: np.where(env.env_map, grid, np.nan) for name, grid in maps.items()}


def draw(
    maps: Mapping[str, np.ndarray], steps: Sequence[int], marks: Mapping[str, Sequence[int]]
) -> Figure:
    """A row for each [time, row, column] array, on one colour scale. NaN is a wall."""
    figure = Figure(figsize=(2.7 * len(steps) + 1.4, 2.6 * len(maps)), layout="constrained")
    panels = figure.subplots(len(maps), len(steps), squeeze=False)
    for row, (name, values) in zip(panels, maps.items(), strict=True):
        norm = Normalize(np.nanmin(values), np.nanmax(values))
        if name in LOGARITHMIC:
            lowest = values[values > 0].min()
            values, norm = np.maximum(values, lowest), LogNorm(lowest, np.nanmax(values))
        for axes, grid in zip(row, values, strict=True):
            image = axes.imshow(grid, norm=norm, cmap=colormaps["viridis"].with_extremes(bad="0.8"))
            axes.set(xticks=[], yticks=[])
            for letter, (y, x) in marks.items():
                disc = {"boxstyle": "circle,pad=0.1", "color": "white"}
                axes.text(x, y, letter, ha="center", va="center", fontsize=8, bbox=disc)
        row[0].set_ylabel(name)
        figure.colorbar(image, ax=row, shrink=0.9)
    for axes, count in zip(panels[0], steps, strict=True):
        axes.set_title(f"{count:,} steps", fontsize=10)
    return figure


def main(
    *,
    out: Path,
    agent: Literal["ensemble", "laplace"] = "ensemble",
    steps: tuple[int, ...] = (100_000, 200_000, 300_000),
    seed: int = 0,
    walkers: int = 1000,
) -> None:
    """Draw the FourRooms maps of one seed. P is the start and G the goal.

    Args:
        out: The PNG file to write. An existing one is replaced.
        agent: The agent to train.
        steps: When to draw the maps, each rounded to the nearest update.
        seed: The seed to train.
        walkers: Environments that follow each policy for 500 steps to measure visitation.
    """
    updates = sorted({round(count / STEPS_PER_UPDATE) for count in steps})
    if not updates or updates[0] < 1 or updates[-1] > UPDATES[ENV]:
        limit = UPDATES[ENV] * STEPS_PER_UPDATE
        raise ecppo.UsageError(f"steps must be from {STEPS_PER_UPDATE} to {limit}, not {steps}.")
    if not 1 <= walkers <= 1_000_000:
        raise ecppo.UsageError(f"walkers must be from 1 to 1,000,000, not {walkers}.")
    if out.suffix.lower() != ".png" or out.is_dir():
        raise ecppo.UsageError(f"out must be a file whose name ends in .png, not {out}.")
    out.parent.mkdir(parents=True, exist_ok=True)

    env, params = gymnax.make(ENV)
    policies = policies_during_training(updates, agent=agent, seed=seed)
    snapshots = [maps_of(policy, env, params, walkers) for policy in policies]
    figure = draw(
        {name: np.stack([maps[name] for maps in snapshots]) for name in snapshots[0]},
        steps=[count * STEPS_PER_UPDATE for count in updates],
        marks={"P": env.pos_fixed.tolist(), "G": env.goal_fixed.tolist()},
    )
    figure.savefig(out, dpi=100)
    print(out)


if __name__ == "__main__":
    sys.exit(run_script(main))
