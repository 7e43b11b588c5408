"""Learning curves of one or more runs, of any agents."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from ecppo.config.logs import is_offline, task_of
from ecppo.config.settings import Config
from ecppo.errors import UsageError
from ecppo.files import replace_file
from ecppo.report.rendering import figure_style, render
from ecppo.report.scores import mean_of_present, standard_error
from ecppo.store.tables import read_metrics
from ecppo.training.stored import StoredRun

_TITLES = {
    "episode_return": "Episode return",
    "uncertainty": "Advantage uncertainty U",
    "clip_scale": "Effective clip range c·φ(U)",
}
_FROM_ZERO = ("uncertainty", "clip_scale")
_ABOUT_EPISODES = ("last_return", "episodes")


def plot_runs(folders: Sequence[Path], path: Path) -> None:
    """Write `runs_figure` to an image file, whose ending says the format."""
    kind = path.suffix.lower().removeprefix(".")
    if kind not in FigureCanvasBase.get_supported_filetypes():
        raise UsageError(f"cannot tell the image format of {path}; end it in .png, .pdf or .svg.")
    with figure_style():
        replace_file(path, render(runs_figure(folders), kind, dpi=120))


def runs_figure(folders: Sequence[Path]) -> Figure:
    """Plot each run's mean over seeds, in a band of one standard error."""
    configs = [StoredRun(folder, {}).config for folder in folders]
    metrics = [read_metrics(*run) for run in zip(folders, configs, strict=True)]
    if has_no_episodes := all(map(is_offline, configs)):
        metrics = [{n: x for n, x in each.items() if n != "episode_return"} for each in metrics]
    shown = _metrics_to_show(metrics)
    figure = Figure(figsize=(max(7, 13 * len(shown) / 3), 4.2), layout="constrained")
    panels = figure.subplots(1, len(shown), sharex=True, squeeze=False)[0]
    for name, panel in zip(shown, panels, strict=True):
        for index, (config, curves) in enumerate(zip(configs, metrics, strict=True)):
            if name in curves:
                scale = getattr(config, "clip", 1) if name == "clip_scale" else 1
                _draw(panel, config.batch_size, scale * curves[name], f"C{index}")
        panel.set_title(_TITLES.get(name, name), parse_math=False)
        panel.set_xlabel("Gradient steps" if has_no_episodes else "Environment steps")
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        panel.grid(alpha=0.3)
        if name in _FROM_ZERO:
            panel.set_ylim(0, 1.05 * panel.get_ylim()[1])
    figure.suptitle(", ".join(dict.fromkeys(map(task_of, configs))), parse_math=False)
    legend = figure.legend(
        panels[0].lines, ["run"] * len(folders), loc="outside lower center", ncols=len(shown)
    )
    # Set afterwards, since matplotlib hides a label that starts with an underscore.
    for text, label in zip(legend.get_texts(), _labels(folders, configs), strict=True):
        text.set(text=label, parse_math=False)
    return figure


def _metrics_to_show(runs: Sequence[Mapping[str, np.ndarray]]) -> list[str]:
    """Choose the metrics that have a title here, and fill up with the agents' own."""
    declared = dict.fromkeys(name for metrics in runs for name in metrics)
    titled = [name for name in _TITLES if name in declared]
    own = [name for name in declared if name not in (*_TITLES, *_ABOUT_EPISODES)]
    if "episode_return" not in declared:  # A run on a log has only its values to show.
        own.sort(key=lambda name: not name.startswith("value"))
    return [*titled, *own][: len(_TITLES)]


def _labels(folders: Sequence[Path], configs: Sequence[Config]) -> list[str]:
    names = [folder.resolve().name for folder in folders]
    if len(set(names)) < len(names):
        names = [str(folder) for folder in folders]
    return [
        f"{name} ({config.agent}, {config.seeds} seed{'s' * (config.seeds > 1)})"
        for name, config in zip(names, configs, strict=True)
    ]


def _draw(panel: Axes, batch_size: int, curves: np.ndarray, colour: str) -> None:
    curves = np.where(np.isfinite(curves), curves, np.nan).astype(np.float64)
    updates = np.flatnonzero(~np.isnan(curves).all(axis=0))
    steps, curves = (updates + 1) * batch_size, curves[:, updates]
    mean, error = mean_of_present(curves, axis=0), standard_error(curves)
    panel.plot(steps, mean, color=colour, linewidth=1.4, marker="." if len(steps) < 3 else "")
    panel.fill_between(steps, mean - error, mean + error, color=colour, alpha=0.2, linewidth=0)
