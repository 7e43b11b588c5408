"""The figure of how far each operator's members overestimate on DeepSea."""

import sys
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure
from script_support import run_script

import ecppo
from ecppo.agents.dqn.agent import Dqn
from ecppo.learning.state import Metrics, State
from ecppo.learning.transitions import Transitions

FIGURE = Path(__file__).parents[2] / "docs/figures/overestimation.png"
SIZE, EPISODES, COST = 20, 500, 0.01
DRAWN = {"plain": ("plain operator", "#d55e00"), "double": ("Double-Q operator", "#0072b2")}


class Watched(Dqn):
    def learn(
        self, state: State, transitions: Transitions, budget: jax.Array
    ) -> tuple[State, Metrics]:
        state, metrics = super().learn(state, transitions, budget)
        start = self.network_inputs(state.weights, jnp.eye(1, SIZE**2))
        values = self._q_values(state.learner.networks, start)[:, 0].max(axis=-1)
        double, plain = jnp.split(values, [self.config.ensemble_size])
        unit, plain_unit = self._units(state.weights)
        return state, metrics | {
            "double": unit * double.mean(),
            "plain": plain_unit * plain.mean(),
            "best_reward": transitions.rewards.max(),
        }


def main(out: Path = FIGURE, seeds: int = 3) -> None:
    """Draw the start's estimated value less that of the best path in the data, for each seed.

    Args:
        out: The image to write.
        seeds: How many to train.
    """
    task: dict[str, Any] = {
        "env_args": {"size": SIZE},
        "steps": SIZE * EPISODES,
        "seed": 100,
        "seeds": seeds,
    }
    result = ecppo.train("DeepSea-bsuite", agent=Watched, progress=False, **task)
    discounts = result.config.gamma ** np.arange(SIZE)
    found = np.maximum.accumulate(result.metrics["best_reward"] > 0.5, axis=1)
    best_known = found * (discounts[-1] - COST / SIZE * discounts.sum())
    episodes = np.arange(1, found.shape[1] + 1) * result.config.batch_size / SIZE

    page = Figure(figsize=(3.6 * seeds, 3.2), layout="constrained")
    for seed, axes in enumerate(page.subplots(1, seeds, sharey=True, squeeze=False)[0]):
        for name, (label, colour) in DRAWN.items():
            gap = result.metrics[name][seed] - best_known[seed]
            axes.plot(episodes, gap, color=colour, label=label)
        if found[seed].any():
            axes.axvline(
                episodes[found[seed].argmax()], color="0.4", ls=":", label="first treasure"
            )
        axes.axhline(0, color="0.7", linewidth=0.6)
        axes.set(title=f"seed {result.seeds[seed]}", xlabel="episodes")
        axes.spines[["top", "right"]].set_visible(False)
    page.axes[0].set_ylabel("overestimation at the start")
    handles = page.axes[0].get_legend_handles_labels()
    page.legend(*handles, loc="outside upper center", ncols=3, frameon=False)
    page.savefig(out, dpi=100)


if __name__ == "__main__":
    sys.exit(run_script(main))
