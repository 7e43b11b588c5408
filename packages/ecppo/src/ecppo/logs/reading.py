"""Makes a `Log` of whatever the setting `data` names or holds."""

import dataclasses
import importlib
import math
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ecppo.config.logs import FILE_PREFIX, MINARI_PREFIX, TABLE_SETTINGS, LogSettings
from ecppo.core.distributions import Gaussian
from ecppo.core.spaces import Spaces
from ecppo.envs.base import EnvOptions
from ecppo.envs.host.spaces import spaces_of_gymnasium
from ecppo.errors import UsageError, shown
from ecppo.logs.checks import checked
from ecppo.logs.log import ARRAYS, Log
from ecppo.logs.tables import read_table
from ecppo.plugins import OBJECT_PREFIX, find


def named(data: Any) -> Any:
    """Spell a path as the setting stores it, so that a resumed run finds it from any folder."""
    if not isinstance(data, str | PathLike) or str(data).startswith((FILE_PREFIX, MINARI_PREFIX)):
        return data
    return f"{FILE_PREFIX}{Path(data).expanduser().absolute()}"


def read_log(
    data: Any, config: LogSettings, spaces: Spaces | None, *, is_discrete: bool | None = None
) -> Log:
    """Read and check a log.

    Args:
        data: An object, or a name as `named` spells it.
        config: It says how to read a table.
        spaces: Those that the log must fit, or None to take its own.
        is_discrete: What a table's actions are to be, if its own spaces are taken.
    """
    if isinstance(data, str):
        data = _opened(data)
    if not isinstance(data, Log) and not hasattr(data, "iterate_episodes"):
        return read_table(data, config, spaces, is_discrete)
    for name in TABLE_SETTINGS:
        if getattr(config, name):
            raise UsageError(f"{name} is for tables, and this log is none; leave it out.")
    log = data if isinstance(data, Log) else _of_minari(data)
    own = dataclasses.replace(
        log._spaces, one_hot=log._spaces.one_hot if config.one_hot_parts else {}
    )
    if spaces is not None:
        _require_like(own, spaces)
    return checked(dataclasses.replace(log, _spaces=spaces or own), "row {}".format)


def _opened(name: str) -> Any:
    if name.startswith(OBJECT_PREFIX):
        return find("data", name)  # It asks for the object.
    if name.startswith(FILE_PREFIX):
        path = Path(name.removeprefix(FILE_PREFIX))
        return Log.load(path) if path.suffix.lower() == ".npz" else path
    try:
        return importlib.import_module("minari").load_dataset(name.removeprefix(MINARI_PREFIX))
    except ImportError as error:
        raise UsageError(f"{name} needs {error.name}: pip install 'ecppo[minari]'") from None
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read {name}: {error}") from None


def _require_like(own: Spaces, wanted: Spaces) -> None:
    """Shapes must agree. `checked` looks at whether each value lies in its space."""
    is_alike = isinstance(own.actions, Gaussian) == isinstance(wanted.actions, Gaussian)
    sizes = [(x.raw_size, math.prod(x.actions.shape)) for x in (own, wanted)]
    has_other_parts = all(isinstance(x.shapes, dict) for x in (own, wanted)) and (
        own.shapes_by_path() != wanted.shapes_by_path()
    )
    if not is_alike or sizes[0] != sizes[1] or has_other_parts:
        raise UsageError(f"the log does not fit this run: it has {own.differences(wanted)}.")


def _of_minari(dataset: Any) -> Log:
    spaces = spaces_of_gymnasium(EnvOptions(), dataset.observation_space, dataset.action_space)
    episodes = []
    for episode in dataset.iterate_episodes():
        parts = spaces.parts_by_path(episode.observations, f"episode {episode.id}").values()
        seen = np.hstack([np.reshape(part, (len(part), -1)) for part in parts], dtype=np.float32)
        ended, rows = np.asarray(episode.terminations, bool), len(episode.rewards)
        if len(seen) != rows + 1:
            raise UsageError(
                f"episode {shown(episode.id)} of the dataset has {len(seen)} observations for "
                f"{rows} steps; it needs one more than steps."
            )
        is_cut = ~ended & (np.asarray(episode.truncations, bool) | (np.arange(rows) == rows - 1))
        actions = np.reshape(episode.actions, (rows, math.prod(spaces.actions.shape)))
        episodes.append((seen[:-1], actions, np.asarray(episode.rewards), ended, is_cut, seen[1:]))
    if not episodes:
        raise UsageError("the dataset has no episodes.")
    arrays: dict[str, Any] = dict(
        zip(ARRAYS, map(np.concatenate, zip(*episodes, strict=True)), strict=True)
    )
    return Log(**arrays, _spaces=spaces)
