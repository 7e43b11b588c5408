"""Renews the reference at the end of docs/settings.md."""

import dataclasses
import json
import typing
from pathlib import Path
from typing import Literal

from ecppo.agents.registry import AGENTS, DEFAULT_AGENT, FROM_LOG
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
    for kind in (*(entry.kind for entry in AGENTS.values()), *FROM_LOG.values()):
        for name, setting in declared(kind.Settings).items():
            owners = [agent for agent in AGENTS if _help(agent, name) == setting.help]
            title = f"`{'`, `'.join(owners)}`" if owners else "With a log"
            title = "Every run" if name in declared(Config) else title
            sections.setdefault(title, {}).setdefault(name, setting)
    lines = [page.partition(_START)[0] + _INTRODUCTION]
    for title, settings in sections.items():
        lines += [f"### {title}", "", "| Setting | Default | Values | Meaning |"]
        lines += ["|---|---|---|---|", *map(_row, settings, settings.values()), ""]
    return "\n".join(lines)


def _help(agent: str, name: str) -> str | None:
    setting = declared(AGENTS[agent].kind.Settings).get(name)
    return setting.help if setting else None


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
