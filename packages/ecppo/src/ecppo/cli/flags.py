"""Flags for every field of Config."""

import dataclasses
import tomllib
from collections.abc import Iterable
from typing import Annotated, Any

import tyro

from ecppo.config.settings import SETTINGS, Config
from ecppo.errors import UsageError
from ecppo.run.commands import flags_in

Pairs = Annotated[list[str], tyro.conf.arg(metavar="NAME=VALUE ...")]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(Config):
    """The settings of a run."""

    env: Annotated[tyro.conf.Positional[str | None], tyro.conf.arg(metavar="ENV")] = None  # type: ignore[assignment]
    """A gymnax name, gymnasium:ID, or module:factory."""
    steps: float | None = None  # type: ignore[assignment]
    """Environment steps per seed, such as 1e7. 1,000,000 without a preset."""
    env_args: Pairs = dataclasses.field(default_factory=list)  # type: ignore[assignment]
    """Arguments of the environment's constructor."""
    env_params: Pairs = dataclasses.field(default_factory=list)  # type: ignore[assignment]
    """Fields to replace in a gymnax environment's parameters."""
    config: Annotated[str | None, tyro.conf.arg(metavar="FILE.toml")] = None
    """A file of settings, which flags override."""
    out: Annotated[str | None, tyro.conf.arg(metavar="DIR")] = None
    """A new or empty folder for the results; by default a new one in runs/."""


def given_settings(parsed: Settings, argv: list[str]) -> dict[str, Any]:
    """Only the settings that were typed, so that no default hides a value in a file."""
    flags = set(flags_in(argv))
    given = {name: getattr(parsed, name) for name in SETTINGS if flags & {name, f"no_{name}"}}
    for name in given.keys() & {"env_args", "env_params"}:
        pairs = split_pairs(name, given[name])
        given[name] = {key: parse_value(text) for key, text in pairs.items()}
    return given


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
