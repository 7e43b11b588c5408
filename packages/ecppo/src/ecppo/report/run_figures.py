"""Learning curves of one or more runs."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from ecppo.errors import UsageError
from ecppo.run.stored import StoredRun
from ecppo.store.tables import read_metrics

_PANELS = ("Episode return", "Advantage uncertainty U", "Effective clip range c·φ(U)")


def plot_runs(folders: Sequence[Path], path: Path) -> None:
    """Each run's mean over seeds, in a band of one standard error."""
    figure = Figure(figsize=(13, 4.2), layout="constrained")
    formats = figure.canvas.get_supported_filetypes()
    if path.suffix.lower().removeprefix(".") not in formats:
        raise UsageError(f"cannot tell the image format of {path}; end it in .png, .pdf or .svg.")
    panels = figure.subplots(1, len(_PANELS), sharex=True)
    labels, envs = [], []
    names_differ = len({folder.resolve().name for folder in folders}) == len(folders)
    for folder in folders:
        config = StoredRun(folder, {}).config
        metrics = read_metrics(folder, config)
        steps = np.arange(1, config.updates + 1) * config.batch_size
        curves = (
            metrics["episode_return"],
            metrics["uncertainty"],
            config.clip * metrics["clip_scale"],
        )
        for panel, curve in zip(panels, curves, strict=True):
            _draw(panel, steps, curve)
        name = folder.resolve().name if names_differ else folder
        labels.append(f"{name} ({config.agent}, {config.seeds} seed{'s' * (config.seeds > 1)})")
        envs.append(config.env)
    for panel, title in zip(panels, _PANELS, strict=True):
        panel.set(title=title, xlabel="Environment steps")
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        panel.grid(alpha=0.3)
    for panel in panels[1:]:
        panel.set_ylim(0, 1.05 * panel.get_ylim()[1])
    figure.suptitle(", ".join(dict.fromkeys(envs)), parse_math=False)
    legend = figure.legend(panels[0].lines, labels, loc="outside lower center", ncols=3)
    for text in legend.get_texts():
        text.set_parse_math(False)
    figure.savefig(path, dpi=120)


def _draw(panel: Axes, steps: np.ndarray, curves: np.ndarray) -> None:
    counts = np.isfinite(curves).sum(axis=0)
    steps, curves, counts = steps[counts > 0], curves[:, counts > 0], counts[counts > 0]
    with warnings.catch_warnings(
        action="ignore", category=RuntimeWarning
    ):  # One seed has no error.
        mean, error = (
            np.nanmean(curves, axis=0),
            np.nanstd(curves, axis=0, ddof=1) / np.sqrt(counts),
        )
    (line,) = panel.plot(steps, mean, linewidth=1.4, marker="." if len(steps) < 3 else "")
    panel.fill_between(steps, mean - error, mean + error, color=line.get_color(), alpha=0.2, lw=0)
