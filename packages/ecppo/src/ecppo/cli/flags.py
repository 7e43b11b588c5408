"""A flag for every setting, made from its declaration."""

import argparse
import dataclasses
import tomllib
import typing
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import tyro

from ecppo.agents.configuration import agents_with, require_known
from ecppo.agents.registry import AGENTS, CONTINUOUS_LOG_AGENT, DEFAULT_AGENT, entry_for
from ecppo.config.declaration import Declared, bare, declared
from ecppo.config.parts import Parts
from ecppo.config.reading import gather
from ecppo.errors import UsageError
from ecppo.plugins import import_from_current_folder
from ecppo.store.policy_file import read_policy
from ecppo.training.commands import flags_in
from ecppo.training.stored import StoredRun, is_policy_file
from ecppo.training.warm_start import with_inherited

_OptionalPositional = Annotated[str | None, tyro.conf.Positional]
Pairs = Annotated[list[str], tyro.conf.arg(metavar="NAME=VALUE ...")]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Files:
    """Train an agent."""

    config: Annotated[str | None, tyro.conf.arg(metavar="FILE.toml")] = None
    """A file of settings, which flags override."""
    out: Annotated[str | None, tyro.conf.arg(metavar="DIR")] = None
    """A new or empty folder for the results; by default a new one in runs/."""
    trust: bool = False
    """Import the parts that --init names, although you did not store it yourself."""


def parse_settings(argv: list[str], command: str, base: type = Files) -> tuple[Any, dict[str, Any]]:
    """Parse the flags of `base`, of the run and of the chosen agent.

    Returns:
        All their values, and just the settings that were typed, so that no default hides a value
        in a file.
    """
    typed = set(flags_in(argv))
    chosen = _choice_of_agent(argv, typed)
    kind, own = entry_for(chosen)
    known = declared(kind.Settings)
    for name in sorted(typed - known.keys()):
        if agents_with(name := name.removeprefix("no_")):
            require_known(name, chosen)
    # With its own defaults, but for those that depend on the task.
    blank: dict[str, Any] = {
        name: None for name, each in known.items() if each.default is dataclasses.MISSING
    }
    defaults = kind.Settings(**blank | dict(own)).defaults_for(None) | dict(own)
    defaults["agent"] = DEFAULT_AGENT
    fields = [
        _flag(
            name,
            each if each.is_pinned else each._replace(default=defaults.get(name, each.default)),
        )
        for name, each in known.items()
    ]
    flags = dataclasses.make_dataclass("Flags", fields, bases=(base,), frozen=True, kw_only=True)
    about = (
        f"{base.__doc__} These are the settings of the run and of agent {chosen['agent']}; for "
        "another's, add --agent NAME, and for a log's, --data LOG. A recipe may change the "
        "defaults that are shown."
    )
    parsed: Any = tyro.cli(flags, args=argv, prog=f"ecppo {command}", description=about)
    given = {name: getattr(parsed, name) for name in known if typed & {name, f"no_{name}"}}
    for name in given:
        if typing.get_origin(bare(known[name].type)) is dict:
            given[name] = parse_table(name, given[name])
    return parsed, given


def _choice_of_agent(argv: list[str], typed: set[str]) -> dict[str, Any]:
    """Find the settings that choose the agent, whose flags the parser needs."""
    peek = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in ("agent", "config", "init"):
        peek.add_argument(f"--{name}", nargs="?")
    found = {name: value for name, value in vars(peek.parse_known_args(argv)[0]).items() if value}
    settings = gather(None, found.pop("config", None), found)
    if settings.get("agent") is None:
        inherited = with_inherited({"init": settings.get("init")}, trust="trust" in typed)
        has_log = "data" in typed or "data" in settings
        settings["agent"] = inherited.get(
            "agent", CONTINUOUS_LOG_AGENT if has_log else DEFAULT_AGENT
        )
    return dict.fromkeys(typed, True) | settings


def _flag(name: str, setting: Declared) -> tuple[str, Any, Any]:
    kind: Any = bare(setting.type)
    default = None if setting.varies or setting.default is dataclasses.MISSING else setting.default
    options: dict[str, Any] = {"help": setting.help}
    if default is None:
        options["help_behavior_hint"] = ""
    if name == "env":
        kind, options["metavar"] = _OptionalPositional, "ENV"
    elif name == "agent":
        options["metavar"] = f"{{{','.join(AGENTS)},module:name}}"
    elif typing.get_origin(kind) is dict:
        kind, default, options["metavar"] = tuple[str, ...], (), "NAME=VALUE ..."
    elif kind is bool:  # Only flags that were typed count, so False never hides a None.
        default = bool(default)
    elif default is None:
        kind = (float if name == "steps" else kind) | None  # For 1e7.
    field = dataclasses.field(default_factory=lambda: default)
    return name, Annotated[kind, tyro.conf.arg(**options)], field


def find_parts_here_if_trusted(path: Path, *, trust: bool) -> None:
    """Let a stored run or policy name modules in the current folder, if it is the user's own."""
    stored = read_policy(path) if is_policy_file(path) else StoredRun(path, {})
    if Parts.of_file(path, stored.config, stored.signature, {}, trust=trust).untrusted_file is None:
        import_from_current_folder()


def parse_table(flag: str, words: Iterable[str]) -> dict[str, Any]:
    return {key: parse_value(text) for key, text in split_pairs(flag, words).items()}


def split_pairs(flag: str, words: Iterable[str]) -> dict[str, str]:
    flag, pairs = f"--{flag.replace('_', '-')}", {}
    for word in words:
        name, equals, value = word.partition("=")
        if not (name and equals):
            raise UsageError(f"{flag} takes NAME=VALUE, not {word!r}.")
        name = name.replace("-", "_")
        if name in pairs:
            raise UsageError(f"{flag} names {name} twice; keep one.")
        pairs[name] = value
    return pairs


def parse_value(text: str) -> Any:
    """Parse a number, truth value or list as TOML or Python writes it. The rest stays text."""
    if text in ("True", "False"):
        return text == "True"
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        try:
            return float(text) if text.startswith((".", "-.")) or text.endswith(".") else text
        except ValueError:
            return text
    return value if isinstance(value, int | float | str | list | dict) else text
