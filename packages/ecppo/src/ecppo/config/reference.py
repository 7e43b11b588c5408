"""The reference page of the settings. `python -m ecppo.config.reference` prints it."""

import dataclasses
import json
import typing
from typing import Literal

from ecppo.config.declaration import bare, bounds
from ecppo.config.presets import AGENTS
from ecppo.config.settings import SECTIONS

_INTRODUCTION = """\
# Settings

<!-- Written by `python -m ecppo.config.reference` from config/settings.py. -->

[configuration.md](configuration.md) shows how to give a setting. Those marked † are rates: runs
that differ only in rates share a compilation, and rates can be [swept](runs.md#sweeps) or
[traced](pure-core.md). Those marked ‡ change nothing that a seed learns, beyond rounding.
The defaults here are those that [a recipe](defaults.md) or [`pqn`](q-learning.md#settings) leaves.
"""
_MARKS = {"rate": " †", "incidental": " ‡"}


def page() -> str:
    lines = [_INTRODUCTION]
    for section in SECTIONS:
        lines += [f"## {section.__doc__}", "", "| Setting | Default | Values | Meaning |"]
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
    print(page(), end="")
