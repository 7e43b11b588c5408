"""Results as tables for the terminal."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ebo_tabular.logged.evaluation import ENOUGH_VISITS, Estimate, PolicyValue
from ebo_tabular.logged.results import Fit
from ebo_tabular.online.results import LEVEL, SUCCESSES, WINDOW, Learning
from ebo_tabular.output.text import printable
from ebo_tabular.samplers.draws import Samples
from ebo_tabular.samplers.experiment import Measurement, mean_and_error
from ebo_tabular.samplers.limits import MAX_PAIRS
from ebo_tabular.samplers.thompson import ThompsonPolicy

_PAIRS_ON_A_SCREEN = 40
_USUAL_START = 0.2
_MOST_THIN_PAIRS_SHOWN = 10
_START_RULES = {
    "given": "as given",
    "episodes": "where the log's episodes begin; --start names others",
    "rows": "the states of all rows, which are not in the order of time; --start names others",
}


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
    """Choose a number format with enough digits to show the spread of the values."""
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
    print(printable(fit.verdict), end="\n\n")
    digits = _format_for(fit.mean[fit.available], fit.std[fit.available])
    shown = _states_to_show(fit)
    never = "0" if fit.features else "never*"
    rows = (
        [
            fit.states[at[0]],
            fit.actions[at[1]],
            f"{fit.visits[at]:,}" if fit.visits[at] else never,
            *(f"{table[at]:{digits}}" for table in (fit.mean, fit.lower, fit.upper)),
            f"{fit.probability_best[at]:.2f}",
        ]
        for at in zip(*np.nonzero(fit.available & shown[:, None]), strict=True)
    )
    _print_table(("state", "action"), ("visits", "mean Q", "lower", "upper", "P(best)"), rows)
    source = f"{fit.visits.sum():,} transitions"
    if fit.features:
        source = "The policy's Q-values from features" if fit.policy else "Q-values from features"
    print(f"{source}, gamma {fit.gamma:g}, {100 * fit.level:g}% intervals, {fit.samples:,} draws")
    if not shown.all():
        print(f"These are {shown.sum():,} of the states; --out and --json have {len(shown):,}.")
    if not fit.features and not fit.visits[fit.available].all():
        print("* Not in the log, so its Q-value is an assumption.")
    if np.isinf([fit.lower, fit.upper]).any() and not fit.features:
        print(
            "An infinite end rests on such pairs. Bound them with --untried-range LOW HIGH, or "
            "rule them out with --only-logged."
        )
    if note := fit.ranking_note:
        print(printable(note))
    if not fit.available.all():
        print(f"Pairs ruled out, and not shown: {(~fit.available).sum():,}")
    if not fit.features and not fit.visits.any(axis=1).all():
        print("Some states are reached but never left. If they end an episode, add a done column.")
    if fit.policy is not None:
        _print_policy(fit.policy, fit.level, shown)
    if fit.available[shown].sum() > _PAIRS_ON_A_SCREEN:
        print(f"\n{printable(fit.verdict)}")


def _states_to_show(fit: Fit) -> NDArray[np.bool_]:
    """Choose all states or, of a long table, the usual starts and the most visited."""
    if not fit.features and fit.available.sum() <= MAX_PAIRS:
        return np.ones(len(fit.states), bool)
    starts = np.zeros(len(fit.states)) if fit.policy is None else fit.policy.start
    busiest = np.lexsort((-fit.visits.sum(axis=1), starts < _USUAL_START))
    fitting = (fit.available.sum(axis=1)[busiest].cumsum() <= _PAIRS_ON_A_SCREEN).sum()
    return np.isin(np.arange(len(busiest)), busiest[: max(1, fitting)])


def _print_policy(policy: PolicyValue, level: float, shown: NDArray[np.bool_]) -> None:
    by_state, overall = policy.by_state, policy.from_start
    digits = _format_for(by_state.value.mean, by_state.value.std)
    value = by_state.value
    tables = value.mean, value.lower, value.upper, by_state.baseline.mean
    rows = (
        [
            state,
            f"{policy.start[at]:.2f}",
            *(f"{table[at]:{digits}}" for table in tables),
            f"{by_state.probability_better[at]:.2f}",
        ]
        for at, state in enumerate(policy.states)
        if shown[at]
    )
    print("\nThe policy's value from each state\n")
    _print_table(("state",), ("start", "value", "lower", "upper", "baseline", "P(better)"), rows)

    def text(estimate: Estimate) -> str:
        return f"{estimate.mean:{digits}} ({estimate.lower:{digits}} to {estimate.upper:{digits}})"

    baseline = "the logging policy" if policy.baseline == "logging" else "the given baseline"
    print(f"Start states: {_START_RULES[policy.start_rule]}")
    print(f"Value from there, with its {100 * level:g}% interval: {text(overall.value)}")
    print(f"Value of {baseline}: {text(overall.baseline)}")
    print(f"Gain: {text(overall.gain)}")
    print(f"Probability that the policy beats {baseline}: {overall.probability_better:.3f}")
    if policy.selection_bias is not None:
        print(
            "The policy matches the log's own best actions, so its value is cross-fitted: "
            f"{policy.selection_bias:{digits}} below that of the log's averages."
        )
    if thin := policy.thin_pairs:
        share = sum(pair.reliance for pair in thin)
        print(
            f"\nIt takes {share:.1%} of its steps in pairs with fewer than {ENOUGH_VISITS} rows:\n"
        )
        rows = (
            [pair.state, pair.action, str(pair.visits), f"{pair.reliance:.1%}"]
            for pair in thin[:_MOST_THIN_PAIRS_SHOWN]
        )
        _print_table(("state", "action"), ("visits", "share of steps"), rows)
        if len(thin) > _MOST_THIN_PAIRS_SHOWN:
            print(f"--json lists all {len(thin):,}.")


def print_learning(learning: Learning) -> None:
    seeds, episodes = learning.returns.shape[1:]
    first = "total_return" if learning.regret is None else "total_regret"
    headings = [first.replace("_", " "), "final return"]
    rows = []
    for row in learning.summary():
        rows.append([row["agent"], _with_reach(row, first), _with_reach(row, "final_return")])
        if learning.goal is not None:
            time = row["episodes_to_solve"]
            rows[-1] += [f"{row['solved']} of {seeds}", "-" if time is None else f"{time:,.0f}"]
    _print_table(("agent",), headings + ["solved", "episodes"] * (learning.goal is not None), rows)
    print(
        f"{printable(learning.task)}: {episodes:,} episodes of up to {learning.horizon:,} steps, "
        f"gamma {learning.gamma:g}, noise {learning.noise:g}"
    )
    spread = f"Means of {seeds} seeds ± {LEVEL:.0%} intervals" if seeds > 1 else "One seed"
    print(f"{spread}. The final return is over the last tenth.")
    if learning.best_return is None:
        print("The MDP is not known, so there is no regret.")
    else:
        print(f"The best possible return is {learning.best_return:.4g}.")
    if learning.goal is not None:
        print(
            f"Solved: the goal in {SUCCESSES} of {WINDOW} episodes. Episodes: the median to that."
        )


def _with_reach(row: dict[str, Any], name: str) -> str:
    mean, upper = row[name], row[f"{name}_upper"]
    if upper is None:
        return _rounded(mean, 3)
    reach = upper - mean if upper - mean > 1e-9 * abs(mean) else 0
    return f"{_rounded(mean, 3)} ± {_rounded(reach, 2)}"


def _rounded(value: float, digits: int) -> str:
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e9 else f"{value:.{digits}g}"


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
