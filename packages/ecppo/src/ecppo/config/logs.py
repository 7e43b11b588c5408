"""The settings that say which log a run starts from, and how to read it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Annotated, Any, Literal

from annotated_types import Le

from ecppo.config.declaration import Share, Table, Text, setting
from ecppo.config.settings import Config, as_dict
from ecppo.core.spaces import Spaces
from ecppo.errors import UsageError
from ecppo.plugins import OBJECT_PREFIX

NO_ENVIRONMENT = f"{OBJECT_PREFIX}no environment"
FILE_PREFIX, MINARI_PREFIX = "file:", "minari:"
TABLE_SETTINGS = ("columns", "decimal", "last_rows", "gaps")
_NEEDS_ENVIRONMENT = (
    *("env_args", "env_params", "env_processes", "curriculum", "log_info", "eval_every"),
    "action_mask",
)


@dataclass(frozen=True, kw_only=True)
class LogSettings(Config):
    """The log"""

    data: Text | None = setting(
        None,
        "A log to start from: a CSV, an .npz of Log.save, or minari:ID.",
        role="host",
        built_in=(),
    )
    columns: Table = setting(
        {}, "A table's own names, such as state=stock,due action=order reward=profit.", role="host"
    )
    decimal: Literal["point", "comma"] | None = setting(
        None, "A table's decimal mark, where no number shows it.", role="host"
    )
    last_rows: Literal["done", "truncated"] | None = setting(
        None, "What an episode's last row is, where no column says.", role="host"
    )
    gaps: Literal["cut", "chain"] | None = setting(
        None, "What to do with the rows around a gap in a table's times.", role="host"
    )
    held_out: Annotated[Share, Le(0.9)] = setting(
        0.25,
        "The share of the log that is kept for the verdict, up to 20,000 rows. 0 gives none.",
        role="host",
    )

    def for_pretraining(self) -> dict[str, Any]:
        """Return the settings of the run on the log alone that comes before the environment."""
        of_environment = {*_NEEDS_ENVIRONMENT, "steps", "num_envs", "rollout_steps", "tensorboard"}
        kept = {name: x for name, x in as_dict(self).items() if name not in of_environment}
        return kept | {"env": NO_ENVIRONMENT, "preset": None, "held_out": 0.0}

    def unused(self, spaces: Spaces | None = None) -> dict[str, str]:
        unused = super().unused(spaces)
        if self.data is None:
            unused |= dict.fromkeys(TABLE_SETTINGS, "without data")
        if is_offline(self):
            return unused | dict.fromkeys(_NEEDS_ENVIRONMENT, "without an environment")
        return unused | {"held_out": "with an environment, which gives the verdict itself"}


def refuse_log(settings: Mapping[str, Any], what: str) -> None:
    if settings.get("data") is not None:
        raise UsageError(
            f"{what} takes no data. Train on the log with train, and give that policy as init."
        )


def is_offline(config: Config) -> bool:
    """Say whether a run learns from its log alone. Its steps are then gradient steps."""
    return config.env == NO_ENVIRONMENT


def task_of(config: Config) -> str:
    """Name a run's environment or else its log, for a title."""
    if not (isinstance(config, LogSettings) and is_offline(config)):
        return config.env
    data = str(config.data)
    return PurePath(data).name if data.startswith(FILE_PREFIX) else data.removeprefix(OBJECT_PREFIX)
