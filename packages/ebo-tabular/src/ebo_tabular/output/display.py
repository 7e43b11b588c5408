"""Results as tables for the terminal."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ebo_tabular.logged.fitting import Fit
from ebo_tabular.output.text import printable
from ebo_tabular.samplers.draws import Samples
from ebo_tabular.samplers.experiment import Measurement, mean_and_error
from ebo_tabular.samplers.thompson import ThompsonPolicy


def _print_table(labels: Sequence[str], numbers: Sequence[str], rows: Iterable[list[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in labels:
        table.add_column(heading, overflow="fold")
    for heading in numbers:
        table.add_column(heading, justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console().print(table)
    print()


def _format_for(values: np.ndarray, spreads: np.ndarray) -> str:
    """A number format with enough digits to show the spread of the values."""
    largest = float(np.abs(values).max())
    resolution = float(np.median(spreads)) or largest / 1e4 or 1.0
    if largest >= 1e9 or resolution < 1e-6:
        return ".6g"
    return f".{max(0, 2 - math.floor(math.log10(resolution)))}f"


def print_samples(sampler: str, samples: Samples, thompson: ThompsonPolicy) -> None:
    mean, std = samples.mean, samples.std
    digits = _format_for(mean, std)
    rows = (
        [*map(str, at), f"{mean[at]:{digits}}", f"{std[at]:{digits}}", f"{thompson.policy[at]:.3f}"]
        for at in np.ndindex(mean.shape)
    )
    _print_table(("state", "action"), ("mean Q", "std", "policy"), rows)
    print(f"Value gap of Thompson sampling: {thompson.gap:{digits}}")
    print(f"{sampler}: {samples.diagnostics.describe()}")


def print_fit(fit: Fit) -> None:
    digits = _format_for(fit.mean, fit.std)
    rows = (
        [
            fit.states[at[0]],
            fit.actions[at[1]],
            f"{fit.visits[at]:,}" if fit.visits[at] else "never*",
            *(f"{table[at]:{digits}}" for table in (fit.mean, fit.lower, fit.upper)),
            f"{fit.probability_best[at]:.2f}",
        ]
        for at in np.ndindex(fit.visits.shape)
    )
    _print_table(("state", "action"), ("visits", "mean Q", "lower", "upper", "P(best)"), rows)
    print(f"{fit.visits.sum():,} transitions, gamma {fit.gamma:g}, {100 * fit.level:g}% intervals")
    print(f"{fit.sampler}: {fit.diagnostics.describe()}")
    if not fit.visits.all():
        print(
            "* Not in the log, so Q rests on the prior: normal with "
            f"mean {fit.prior_mean:{digits}} and std {fit.prior_std:{digits}}."
        )
    if not fit.visits.any(axis=1).all():
        print("Some states are reached but never left. If they end an episode, add a done column.")


def print_experiment(measurements: Sequence[Measurement]) -> None:
    samplers = dict.fromkeys(row.sampler for row in measurements)
    rows = (
        _summary([row for row in measurements if row.sampler == sampler and row.sigma > 0])
        for sampler in samplers
    )
    _print_table(("sampler",), ("gap/σ", "variance/σ²", "accept", "max R-hat", "min ESS"), rows)
    print("Means over σ ≥ 0.5, with standard errors over MDPs. Diagnostics cover every σ > 0.")


def _summary(rows: list[Measurement]) -> list[str]:
    # Below this the rewards still matter, and the gap is not yet proportional to σ.
    large = [row for row in rows if row.sigma >= 0.5]
    by_mdp = [[row for row in large if row.mdp == mdp] for mdp in {row.mdp for row in large}]
    gaps = [float(np.mean([row.gap / row.sigma for row in group])) for group in by_mdp]
    spreads = [float(np.mean([row.variance / row.sigma**2 for row in group])) for group in by_mdp]
    rates = [row.acceptance for row in rows if row.acceptance is not None]
    return [
        rows[0].sampler,
        *(_with_error(values) for values in (gaps, spreads)),
        f"{np.mean(rates):.2f}" if rates else "-",
        f"{max(row.r_hat or 0 for row in rows):.3f}",
        f"{min(row.ess or 0 for row in rows):,.0f}",
    ]


def _with_error(values: list[float]) -> str:
    mean, error = mean_and_error(values)
    return f"{mean:.3f}" if math.isnan(error) else f"{mean:.3f} ± {error:.3f}"
