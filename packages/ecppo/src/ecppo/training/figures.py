"""The curve that a Result shows in a notebook."""

import base64
import io

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

_MOST_SEEDS = 50


def return_curve(returns: np.ndarray, batch_size: int) -> str:
    """Plot a line for each seed of `returns` [seeds, updates], and return it as a data URL."""
    figure = Figure(figsize=(6, 3), layout="constrained")
    axes = figure.subplots()
    steps = np.arange(1, returns.shape[1] + 1) * batch_size
    for curve in returns[:_MOST_SEEDS]:
        known = np.isfinite(curve)
        axes.plot(steps[known], curve[known], linewidth=1, marker="." if known.sum() < 3 else "")
    axes.set(xlabel="Environment steps", ylabel="Episode return")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=100)
    return f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
