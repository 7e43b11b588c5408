"""Turns what JAX environments draw into frames of a video."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

_FRAME_SIDE = 320


def frame_of(drawn: Any) -> np.ndarray:
    """Convert what a `render` returned to [height, width, 3].

    Args:
        drawn: An image, a figure, a pair (figure, axes), or None for pyplot's current figure.
    """
    drawn = drawn[0] if isinstance(drawn, tuple) else drawn
    drawn = plt.gcf() if drawn is None else drawn
    if not isinstance(drawn, Figure):
        return np.asarray(drawn)[..., :3]
    plt.close(drawn)
    canvas = FigureCanvasAgg(drawn)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]


def frame_of_channels(grid: np.ndarray) -> np.ndarray:
    """Draw a binary grid [height, width, channels], coloured by each cell's last set channel."""
    palette = np.vstack([[0, 0, 0], 255 * plt.get_cmap("tab10")(np.arange(10))[:, :3]])
    top = ((grid != 0) * (1 + np.arange(grid.shape[-1]) % 10)).max(axis=-1)
    zoom = max(_FRAME_SIDE // max(top.shape), 1)
    return palette[top].repeat(zoom, axis=0).repeat(zoom, axis=1)
