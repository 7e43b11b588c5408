"""The settings' reference. `python -m ecppo.config.reference PAGE` renews it at a page's end."""

import dataclasses
import json
import sys
import typing
from pathlib import Path
from typing import Literal

from ecppo.config.declaration import bare, bounds
from ecppo.config.presets import AGENTS
from ecppo.config.settings import SECTIONS

_START = "<!-- The rest is written by `python -m ecppo.config.reference docs/settings.md`. -->"
_INTRODUCTION = f"""\
{_START}

## Reference

Settings marked † are rates: runs that differ only in rates share a compilation, and rates can be
[swept](runs.md#sweeps-and-optuna) or [traced](loops.md). Those marked ‡ change nothing that a seed
learns, beyond rounding.
The defaults here are those that [a recipe](defaults.md) or [`pqn`](q-learning.md#settings) leaves.
"""
_MARKS = {"rate": " †", "incidental": " ‡"}


def renewed(page: str) -> str:
    lines = [page.partition(_START)[0] + _INTRODUCTION]
    for section in SECTIONS:
        lines += [f"### {section.__doc__}", "", "| Setting | Default | Values | Meaning |"]
        lines += ["|---|---|---|---|", *map(_row, dataclasses.fields(section)), ""]
    return "\n".join(lines)


def _choices(field: dataclasses.Field) -> tuple[str, ...]:
    if field.name == "agent":
        return *AGENTS, "module:name"
    kind = bare(field.type)
    return typing.get_args(kind) if typing.get_origin(kind) is Literal else ()


def _row(field: dataclasses.Field) -> str:
    unset = field.default in (dataclasses.MISSING, None, ())
    default = "" if unset else f"`{json.dumps(field.default)}`"
    values = ", ".join(f"`{choice}`" for choice in _choices(field)) or bounds(field.type)
    mark = _MARKS.get(field.metadata["role"], "")
    return f"| `{field.name}`{mark} | {default} | {values} | {field.metadata['help']} |"


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(renewed(path.read_text(encoding="utf-8")), encoding="utf-8")
