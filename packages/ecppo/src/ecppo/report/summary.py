"""One row of scores per cell, and the CSV file of them."""

import csv
import io
import math
from collections.abc import Sequence
from typing import Any

from ecppo.report.scores import Metric, curve_mean, final, mean_of_present, standard_error
from ecppo.report.student import sum_of_means
from ecppo.store.curves import Curves


def summarize(cell: Curves, metric: Metric) -> dict[str, Any]:
    """Scores are of the unsmoothed curve, over the seeds that did not diverge."""
    returns = cell.healthy(metric)
    row: dict[str, Any] = {"env": cell.env, "agent": cell.agent, "seeds": len(returns)}
    for name, scores in (("curve_mean", curve_mean(returns)), ("final", final(returns))):
        mean, low, high = sum_of_means([scores])
        sem = float(standard_error(scores))
        row |= {name: mean, f"{name}_sem": sem, f"{name}_low": low, f"{name}_high": high}
    for name in ("clip_scale", "uncertainty"):
        row[name] = float(mean_of_present(cell.healthy(name).ravel(), axis=0))
    return row | {
        "steps": returns.shape[1] * cell.batch_size,
        "diverged": len(cell.diverged),
        "seconds": sum(record["seconds"] for record in cell.records),
        "metric": metric,
    }


def as_csv(rows: Sequence[dict[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(rows[0])
    writer.writerows([_field(value) for value in row.values()] for row in rows)
    return text.getvalue()


def _field(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.6g}" if math.isfinite(value) else ""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"  # A spreadsheet would run it as a formula.
    return value
