"""Renews the reference at the end of docs/settings.md."""

import dataclasses
import json
import typing
from pathlib import Path
from typing import Literal

from ecppo.agents.configuration import agents_with
from ecppo.agents.registry import AGENTS, DEFAULT_AGENT
from ecppo.config.declaration import Declared, bare, bounds, declared
from ecppo.config.settings import Config

_START = "<!-- The rest is written by `python tools/docs/settings_reference.py`. -->"
_INTRODUCTION = f"""\
{_START}

## Reference

Settings marked † are *traced hyperparameters*: runs that differ only in those share a
compilation, and they can be [swept](runs.md#sweeps-and-optuna) or [traced](loops.md). Those
marked ‡ change nothing that a seed learns, beyond rounding. The defaults here are those that
[a recipe](defaults.md) or the agent leaves.
"""
_MARKS = {"traced": " †", "incidental": " ‡"}


def renewed(page: str) -> str:
    sections: dict[str, dict[str, Declared]] = {}
    for entry in AGENTS.values():
        for name, setting in declared(entry.kind.Settings).items():
            owners = [a for a in agents_with(name) if _help(a, name) == setting.help]
            title = "Every run" if name in declared(Config) else f"`{'`, `'.join(owners)}`"
            sections.setdefault(title, {}).setdefault(name, setting)
    lines = [page.partition(_START)[0] + _INTRODUCTION]
    for title, settings in sections.items():
        lines += [f"### {title}", "", "| Setting | Default | Values | Meaning |"]
        lines += ["|---|---|---|---|", *map(_row, settings, settings.values()), ""]
    return "\n".join(lines)


def _help(agent: str, name: str) -> str:
    return declared(AGENTS[agent].kind.Settings)[name].help


def _row(name: str, setting: Declared) -> str:
    kind, default = bare(setting.type), setting.default
    choices = typing.get_args(kind) if typing.get_origin(kind) is Literal else ()
    if name == "agent":
        choices, default = (*AGENTS, "module:name"), DEFAULT_AGENT
    is_unset = setting.varies or default in (dataclasses.MISSING, None, (), {})
    shown = "" if is_unset else f"`{json.dumps(default)}`"
    values = ", ".join(f"`{choice}`" for choice in choices) or bounds(setting.type)
    return f"| `{name}`{_MARKS.get(setting.role, '')} | {shown} | {values} | {setting.help} |"


if __name__ == "__main__":
    path = Path(__file__).parents[2] / "docs/settings.md"
    path.write_text(renewed(path.read_text(encoding="utf-8")), encoding="utf-8")
