"""Where a study's figures draw each point of a curve."""

import numpy as np
import pytest
from made_up_studies import cell

from ecppo.report import figures


@pytest.mark.parametrize("steps", [98_304, 2048 * 1000])
def test_curves_end_at_the_budget_whatever_the_batch_size(steps):
    """Each update returns its own step count. The long curves are smoothed and thinned."""
    cells = []
    for envs in (16, 64):
        ends = np.arange(128 * envs, steps + 1, 128 * envs)
        cells.append(
            cell("Catch", f"n{envs}", [ends], agent="ppo", num_envs=envs, rollout_steps=128)
        )
    figure = figures.curve_grid(cells, "last_return", figures.agent_colours(["n16", "n64"]))
    lines = figure.axes[0].lines
    assert [line.get_xdata()[-1] for line in lines] == [steps, steps]
    for line in lines:
        x, y = line.get_data()
        lag = x - y  # It is half of the smoothing window, which is a hundredth of the run.
        assert (np.diff(x) > 0).all() and -1e-4 * steps < lag.min() and lag.max() < steps / 200
