"""Sweeps: an ordinary run for each combination of some traced hyperparameters."""

import dataclasses
import itertools
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ecppo.agents.configuration import draft_config, parts_of, require_known
from ecppo.agents.registry import entry_for
from ecppo.config.declaration import with_role
from ecppo.config.logs import refuse_log
from ecppo.config.reading import gather
from ecppo.config.settings import Config, as_dict, differing
from ecppo.core.spaces import Spaces
from ecppo.envs.base import Environment
from ecppo.errors import UsageError, shown, suggest
from ecppo.migrations.files import RUN_FORMAT
from ecppo.runtime import keep_cpu_backend
from ecppo.store.folder import require_unused
from ecppo.store.records import read_record
from ecppo.study.plan import Cell
from ecppo.study.units import holds_run, train_or_resume
from ecppo.training.compilation import environment_for, program_for
from ecppo.training.results import Callback, Result
from ecppo.training.runs import require_startable
from ecppo.training.stored import StoredRun
from ecppo.training.warm_start import require_first_weights, with_inherited

MAX_SWEEP_RUNS = 1000


def sweep(
    env: Any = None,
    *,
    over: Mapping[str, Sequence[float]],
    out: str | Path | None = None,
    config: str | Path | None = None,
    progress: bool = True,
    callback: Callback | None = None,
    trust: bool = False,
    **settings: Any,
) -> list[Result]:
    """Train once for each combination of the values in `over`, with one compilation for all.

    Each run gets a folder such as `out/clip=0.1`. Repeating the call continues unfinished runs and
    skips finished ones. A sweep keeps the defaults that it began with, also for added values.

    Args:
        env: The environment, as for `train`.
        over: Traced hyperparameters with their values, such as `{"clip": [0.1, 0.2]}`.
        out: A new or empty folder, or that of the sweep to continue. None writes nothing.
        config: A TOML file of settings, which those given here override.
        progress: Whether to show progress on stderr.
        callback: Gets each run's `Result` so far. Returning True stops that run.
        trust: As for `train`.
        **settings: Fields of `Config`, as for `train`.

    Returns:
        A `Result` for each combination. The last hyperparameter varies fastest.

    Raises:
        UsageError: For a bad setting or folder, a name in `over` that is not traced or has no
            effect, or a setting that contradicts a stored run. Nothing has been trained then.
        KeyboardInterrupt: After Ctrl-C or SIGTERM, once a checkpoint is written.

    Example:
        >>> results = sweep("Catch-bsuite", over={"clip": [0.1, 0.2]}, agent="ppo", steps=8192)
        >>> [result.config.clip for result in results]
        [0.1, 0.2]
    """
    keep_cpu_backend()
    given = with_inherited(gather(env, config, settings), trust=trust)
    refuse_log(given, "a sweep")
    parts = parts_of(given)
    root = None if out is None else Path(out).expanduser()
    if root is not None and (holds_run(root) or not any(root.glob("*=*/"))):
        require_unused(root)
    cells = [_cell(given, swept) for swept in _combinations(over, given)]
    started = [] if root is None else sorted(filter(holds_run, root.glob("*=*/")))
    own = [folder for folder in started if folder.name in {cell.agent for cell in cells}]
    spaces = StoredRun(own[0], parts.objects).spaces if own else None
    environment = environment_for(cells[0].config, parts, spaces)
    cells = _with_stored_defaults(cells, own, started, environment)
    runs = [(cell.on(environment).config, root and root / cell.agent) for cell in cells]
    for checked, folder in runs:
        _require_effective(checked, environment.spaces, over)
        if folder is not None and holds_run(folder):
            _require_same(StoredRun(folder, parts.objects), checked)
        else:
            require_startable(checked, folder)
    if any(_is_unstarted(folder) for _, folder in runs):
        _require_same_start(cells[0].config, root)
    program, results = program_for(runs[0][0], parts, environment), []
    for checked, folder in runs:
        if _is_unstarted(folder):  # Again, since the run that init names may still be training.
            _require_same_start(checked, root)
        results.append(
            train_or_resume(checked, parts, folder, program, progress=progress, callback=callback)
        )
    return results


def _is_unstarted(folder: Path | None) -> bool:
    return folder is not None and not (holds_run(folder) and read_record(folder)["updates_done"])


def _require_same_start(config: Config, root: Path | None) -> None:
    if config.init is not None and root is not None:
        records = map(read_record, filter(holds_run, root.glob("*=*/")))
        own = (r for r in records if r["updates_done"] and r["config"].get("init") == config.init)
        require_first_weights(config, [record["init_digest"] for record in own])


def _cell(settings: dict[str, Any], swept: dict[str, float]) -> Cell:
    """Make a cell whose agent is named by the swept values, as its folder is."""
    config = draft_config(settings | swept)
    name = ",".join(f"{key}={getattr(config, key)}" for key in swept)
    return Cell(config.env, name, config, swept, settings | swept)


def _with_stored_defaults(
    cells: list[Cell], own: list[Path], started: list[Path], env: Environment
) -> list[Cell]:
    """Keep the defaults of a sweep that an earlier release began, also for its added values."""
    first = cells[0]
    for record in map(read_record, [*own, *started]):
        if record["started_in_format"] < RUN_FORMAT:
            stored, was_extended = record["config"], first.config.steps in record["earlier_steps"]
            stored = stored | {"steps": min([stored["steps"], *record["earlier_steps"]])}
            # With only new values, a neighbour counts if it is of the same sweep.
            changed = differing(stored, as_dict(first.continuing(stored).on(env).config))
            if own or set(changed) <= {*first.agent_settings, *["steps"] * was_extended}:
                return [cell.continuing(stored) for cell in cells]
    return cells


def _combinations(
    over: Mapping[str, Sequence[float]], given: Mapping[str, Any]
) -> list[dict[str, float]]:
    settings = {**dict.fromkeys(over, 1), **given}
    traced = with_role(entry_for(settings).kind.Settings, "traced")
    for name, values in over.items():
        require_known(name, settings)
        if name not in traced:
            raise UsageError(
                f"{name!r} is not a traced hyperparameter, so it cannot be swept. "
                f"{suggest(name, traced)}"
            )
        if not hasattr(values, "__len__") or not 0 < len(values) == len(set(map(str, values))):
            raise UsageError(
                f"over must give {name} a list of different values, not {shown(values)}."
            )
        if any(value is None for value in values):  # It would need a program of its own.
            raise UsageError(f"over must give {name} numbers; for None, train a run without it.")
    grid = list(itertools.islice(itertools.product(*over.values()), MAX_SWEEP_RUNS + 1))
    if not over or len(grid) > MAX_SWEEP_RUNS:
        raise UsageError(
            f"over must name a hyperparameter, and make at most {MAX_SWEEP_RUNS:,} runs."
        )
    return [dict(zip(over, values, strict=True)) for values in grid]


def _require_effective(config: Config, spaces: Spaces, swept: Iterable[str]) -> None:
    """Refuse a hyperparameter that nothing reads, which would give identical runs."""
    for name, reason in config.unused(spaces).items():
        if name in swept:
            raise UsageError(f"{name} has no effect {reason}; sweep another hyperparameter.")


def _require_same(stored: StoredRun, config: Config) -> None:
    if config.steps in stored.record["earlier_steps"]:
        warnings.warn(
            f"{stored.folder} was extended to {stored.config.steps:,} steps, so it has trained for "
            f"longer than the sweep's {config.steps:,}.",
            stacklevel=1,
        )
        config = dataclasses.replace(config, steps=stored.config.steps)
    if names := [n for n in differing(as_dict(stored.config), as_dict(config)) if n != "recipe"]:
        old, new = getattr(stored.config, names[0]), getattr(config, names[0])
        raise UsageError(
            f"{stored.folder} already holds a run with {names[0]} {old!r}, not {new!r}; repeat "
            "its settings, or choose another folder."
        )
