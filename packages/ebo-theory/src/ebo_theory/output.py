"""Checks as a table for people, and as JSON for programs."""

import json
import math
import sys
from collections.abc import Sequence

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ebo_theory.checks import Check
from ebo_theory.inputs import Array

FORMAT_VERSION = 1
_VERDICT_STYLES = {"pass": "green", "fail": "bold red", "skipped": "yellow"}


def print_table(checks: Sequence[Check]) -> None:
    table = Table("Claim", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in ("Measured", "Bound", "Verdict"):
        table.add_column(heading, no_wrap=True)
    for check in checks:
        table.add_row(
            Text.assemble(check.claim, "\n", (check.detail, "dim")),
            "-" if check.measured is None else f"{check.measured:.6g}",
            "-" if check.bound is None else f"{check.relation} {check.bound:.6g}",
            Text(check.verdict, _VERDICT_STYLES[check.verdict]),
        )
    Console(markup=False, highlight=False, emoji=False).print(table)
    verdicts: list[str] = [check.verdict for check in checks]
    passed, failed, skipped = map(verdicts.count, ("pass", "fail", "skipped"))
    print(f"\n{passed} passed, {failed} failed, {skipped} skipped")


def print_array(title: str, array: Array) -> None:
    shortened = "" if array.size <= 36 else " (--json prints it in full)"
    print(f"{title}{shortened}:\n{np.array2string(array, precision=6, threshold=36, edgeitems=2)}")


def print_json(checks: Sequence[Check], **arrays: Array) -> None:
    head = {
        "format_version": FORMAT_VERSION,
        "passed": all(check.verdict != "fail" for check in checks),
        "checks": [_record(check) for check in checks],
    }
    sys.stdout.write(json.dumps(head).removesuffix("}"))
    # Row by row: as Python floats, a large covariance would take several times its own memory.
    for name, array in arrays.items():
        sys.stdout.write(f', "{name}": [')
        for index, row in enumerate(array):
            sys.stdout.write((", " if index else "") + json.dumps(row.tolist()))
        sys.stdout.write("]")
    sys.stdout.write("}\n")


def _record(check: Check) -> dict[str, object]:
    names = ("name", "claim", "measured", "relation", "bound", "tolerance", "verdict", "detail")
    record = {name: getattr(check, name) for name in names}
    if check.measured is not None and not math.isfinite(check.measured):
        record["measured"] = None  # JSON has no NaN
    return record
