"""A flag for every setting, made from its declaration."""

import dataclasses
import tomllib
import typing
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import tyro

from ecppo.config.declaration import bare
from ecppo.config.parts import Parts
from ecppo.config.presets import AGENTS
from ecppo.config.settings import SETTINGS
from ecppo.errors import UsageError
from ecppo.plugins import import_from_current_folder
from ecppo.run.commands import flags_in
from ecppo.run.stored import StoredRun, is_policy_file
from ecppo.store.policy_file import read_policy

_OptionalPositional = Annotated[str | None, tyro.conf.Positional]
Pairs = Annotated[list[str], tyro.conf.arg(metavar="NAME=VALUE ...")]


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Files:
    """The settings of a run."""

    config: Annotated[str | None, tyro.conf.arg(metavar="FILE.toml")] = None
    """A file of settings, which flags override."""
    out: Annotated[str | None, tyro.conf.arg(metavar="DIR")] = None
    """A new or empty folder for the results; by default a new one in runs/."""
    trust: bool = False
    """Import the parts that --init names, although you did not store it yourself."""


def _flag(setting: dataclasses.Field) -> tuple[str, Any, Any]:
    kind: Any = bare(setting.type)
    default: Any = None if setting.default is dataclasses.MISSING else setting.default
    options: dict[str, Any] = {"help": setting.metadata["help"]}
    if default is None:
        options["help_behavior_hint"] = ""
    if setting.name == "env":
        kind, options["metavar"] = _OptionalPositional, "ENV"
    elif setting.name == "agent":
        options["metavar"] = f"{{{','.join(AGENTS)},module:name}}"
    elif typing.get_origin(kind) is dict:
        kind, default, options["metavar"] = tuple[str, ...], (), "NAME=VALUE ..."
    elif kind is bool:  # Only flags that were typed count, so False never hides a None.
        default = bool(default)
    elif default is None:
        kind = (float if setting.name == "steps" else kind) | None  # For 1e7.
    return setting.name, Annotated[kind, tyro.conf.arg(**options)], default


Settings: Any = dataclasses.make_dataclass(
    "Settings", list(map(_flag, SETTINGS.values())), bases=(_Files,), frozen=True, kw_only=True
)


def find_parts_here_if_trusted(path: Path, *, trust: bool) -> None:
    """Let a stored run or policy name modules in the current folder, if it is the user's own."""
    stored = read_policy(path) if is_policy_file(path) else StoredRun(path, {})
    if Parts.of_file(path, stored.config, stored.signature, {}, trust=trust).untrusted_file is None:
        import_from_current_folder()


def given_settings(parsed: Any, argv: list[str]) -> dict[str, Any]:
    """Only the settings that were typed, so that no default hides a value in a file."""
    flags = set(flags_in(argv))
    given = {name: getattr(parsed, name) for name in SETTINGS if flags & {name, f"no_{name}"}}
    for name in given.keys() & {"env_args", "env_params"}:
        given[name] = parse_table(name, given[name])
    return given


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
    """A number, truth value or list as TOML or Python writes it; anything else stays text."""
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
