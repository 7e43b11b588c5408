"""A small study: a cell for each combination of several rates, each kept as an ordinary run."""

import dataclasses
import itertools
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ecppo.config.limits import OF_A_POLICY_LOSS
from ecppo.config.parts import split_parts
from ecppo.config.reading import gather, make_config
from ecppo.config.settings import RATES, SETTINGS, Config
from ecppo.core.distributions import Gaussian
from ecppo.core.spaces import Spaces
from ecppo.envs.base import Environment
from ecppo.errors import UsageError, shown, suggest
from ecppo.run.compilation import environment_for, program_for
from ecppo.run.results import Callback, Result
from ecppo.run.stored import StoredRun
from ecppo.run.training import require_startable
from ecppo.run.warm_start import require_first_weights, with_inherited
from ecppo.runtime import keep_cpu_backend
from ecppo.store.folder import require_unused
from ecppo.store.records import read_record
from ecppo.study.plan import Cell
from ecppo.study.units import holds_run, train_or_resume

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
    """Train once for each combination of the rates in `over`, with one compilation for all.

    Each run gets a folder such as `out/clip=0.1`. Repeating the call continues unfinished runs and
    skips finished ones. A sweep keeps the defaults that it began with, also for added values.

    Args:
        env: The environment, as for `train`.
        over: Rates with their values, such as `{"clip": [0.1, 0.2]}`.
        out: A new or empty folder, or that of the sweep to continue. None writes nothing.
        config: A TOML file of settings, which those given here override.
        progress: Whether to show progress on stderr.
        callback: Gets each run's `Result` so far. Returning True stops that run.
        trust: As for `train`.
        **settings: Fields of `Config`, as for `train`.

    Returns:
        A `Result` for each combination. The last rate varies fastest.

    Raises:
        UsageError: For a bad setting or folder, a name in `over` that is no rate or has no effect,
            or a setting that contradicts a stored run. Nothing has been trained then.
        KeyboardInterrupt: After Ctrl-C or SIGTERM, once a checkpoint is written.

    Example:
        >>> results = sweep("Catch-bsuite", over={"clip": [0.1, 0.2]}, agent="ppo", steps=8192)
        >>> [result.config.clip for result in results]
        [0.1, 0.2]
    """
    keep_cpu_backend()
    labelled, parts = split_parts(with_inherited(gather(env, config, settings), trust=trust))
    root = None if out is None else Path(out).expanduser()
    if root is not None and (holds_run(root) or not any(root.glob("*=*/"))):
        require_unused(root)
    cells = [_cell(labelled, rates) for rates in _combinations(over)]
    started = [] if root is None else sorted(filter(holds_run, root.glob("*=*/")))
    own = [folder for folder in started if folder.name in {cell.agent for cell in cells}]
    spaces = StoredRun(own[0], parts.objects).spaces if own else None
    environment = environment_for(cells[0].config, parts, spaces)
    cells = _as_in_this_sweep(cells, own, started, environment)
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


def _cell(settings: dict[str, Any], rates: dict[str, float]) -> Cell:
    """The agent is named by its rates, as its folder is."""
    config = make_config(settings | rates, draft=True)
    name = ",".join(f"{rate}={getattr(config, rate)}" for rate in rates)
    return Cell(config.env, name, config, rates, settings | rates)


def _as_in_this_sweep(
    cells: list[Cell], own: list[Path], started: list[Path], env: Environment
) -> list[Cell]:
    """All runs take their defaults from one stored run, so that only the rates tell them apart."""
    first = cells[0]
    for folder in own or started:
        record = read_record(folder)
        stored = record["config"]
        # With only new values, a neighbour counts if it is of the same sweep.
        differing = _differing(
            make_config(stored, stored=True), first.continuing(stored).on(env).config
        )
        was_extended = first.config.steps in record["earlier_steps"]
        if own or set(differing) <= {*first.agent_settings, *["steps"] * was_extended}:
            return [cell.continuing(stored) for cell in cells]
    return cells


def _combinations(over: Mapping[str, Sequence[float]]) -> list[dict[str, float]]:
    for name, values in over.items():
        if name not in RATES:
            raise UsageError(
                f"{name!r} is not a rate, so it cannot be swept. {suggest(name, RATES)}"
            )
        if not hasattr(values, "__len__") or not 0 < len(values) == len(set(map(str, values))):
            raise UsageError(
                f"over must give {name} a list of different values, not {shown(values)}."
            )
        if any(value is None for value in values):  # It would need a program of its own.
            raise UsageError(f"over must give {name} numbers; for None, train a run without it.")
    grid = list(itertools.islice(itertools.product(*over.values()), MAX_SWEEP_RUNS + 1))
    if not over or len(grid) > MAX_SWEEP_RUNS:
        raise UsageError(f"over must name a rate, and make at most {MAX_SWEEP_RUNS:,} runs.")
    return [dict(zip(over, values, strict=True)) for values in grid]


def _require_effective(config: Config, spaces: Spaces, rates: Iterable[str]) -> None:
    """A rate that no part reads would give identical runs."""
    for rate in rates:
        if rate.startswith("optimism_") and config.optimism is None:
            raise UsageError(f"{rate} has no effect without optimism; use the optimistic agent.")
        if config.agent == "pqn" and rate in OF_A_POLICY_LOSS:
            raise UsageError(f"{rate} has no effect with agent pqn; sweep another rate.")
        if rate == "initial_std" and not isinstance(spaces.actions, Gaussian):
            raise UsageError(f"{rate} has no effect on discrete actions; sweep another rate.")
        if needs := SETTINGS[rate].metadata["needs"]:
            setting, reader = needs
            if getattr(config, setting) != reader:
                raise UsageError(
                    f"{rate} has no effect with {setting} {getattr(config, setting)}; sweep "
                    f"another rate, or change the agent or the {setting}."
                )


def _require_same(stored: StoredRun, config: Config) -> None:
    if config.steps in stored.record["earlier_steps"]:
        warnings.warn(
            f"{stored.folder} was extended to {stored.config.steps:,} steps, so it has trained for "
            f"longer than the sweep's {config.steps:,}.",
            stacklevel=1,
        )
        config = dataclasses.replace(config, steps=stored.config.steps)
    if names := _differing(stored.config, config):
        old, new = getattr(stored.config, names[0]), getattr(config, names[0])
        raise UsageError(
            f"{stored.folder} already holds a run with {names[0]} {old!r}, not {new!r}; repeat "
            "its settings, or choose another folder."
        )


def _differing(first: Config, second: Config) -> list[str]:
    return [name for name in SETTINGS if getattr(first, name) != getattr(second, name)]
