"""The ways to train: a new run, a stored one, or one run for each of several rates."""

import itertools
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ecppo.config import RATES, Config
from ecppo.errors import UsageError, suggest
from ecppo.run import records
from ecppo.run.assembly import split_parts
from ecppo.run.compilation import Program, program_for
from ecppo.run.driver import Driver
from ecppo.run.folder import locked, require_tensorboard, require_unused
from ecppo.run.results import Callback, Result
from ecppo.run.stored import StoredRun
from ecppo.settings import make_config, read_toml

MAX_SWEEP_RUNS = 1000


def train(
    env: Any = None,
    *,
    out: str | Path | None = None,
    config: str | Path | None = None,
    progress: bool = True,
    callback: Callback | None = None,
    **settings: Any,
) -> Result:
    """Train an agent, as in `train("CartPole-v1", agent="ensemble", seeds=4)`.

    Args:
        env: A gymnax name, "gymnasium:ID", "module:factory", an environment or a factory.
        out: A new or empty folder for metrics and checkpoints. None writes nothing.
        config: A TOML file of settings, which those given here override.
        progress: Whether to show progress on stderr.
        callback: Gets the `Result` so far about once a second. Returning True stops the run.
        **settings: Fields of `Config`. `network`, `optimizer`, `critic` and `schedule` may also be
            objects.

    Raises:
        UsageError: For a bad setting, part or folder.
        KeyboardInterrupt: After Ctrl-C or SIGTERM, once a checkpoint is written.
    """
    labelled, parts = split_parts(_gather(env, config, settings))
    checked = make_config(labelled)
    path = None if out is None else Path(out)
    _require_startable(checked, path)
    return _start(checked, program_for(checked, parts), path, progress, callback)


def resume(
    folder: str | Path, *, progress: bool = True, callback: Callback | None = None, **parts: Any
) -> Result:
    """Continue a run from its checkpoint, to the same bits as if it had never stopped.

    Parts that were passed to `train` as objects must be passed again, under the same names.
    """
    return _continue(StoredRun(folder, parts), None, progress, callback)


def sweep(
    env: Any = None,
    *,
    over: Mapping[str, Sequence[float]],
    out: str | Path | None = None,
    config: str | Path | None = None,
    progress: bool = True,
    callback: Callback | None = None,
    **settings: Any,
) -> list[Result]:
    """Train once for each combination of the rates in `over`, with one compilation for all.

    Each run gets a folder such as `out/clip=0.1`. Repeating the call continues unfinished runs and
    skips finished ones. The other arguments are those of `train`.
    """
    labelled, parts = split_parts(_gather(env, config, settings))
    runs = []
    for rates in _combinations(over):
        checked = make_config(labelled | rates)
        name = ",".join(f"{rate}={getattr(checked, rate)}" for rate in rates)
        path = None if out is None else Path(out) / name
        stored = None
        if path is not None and (path / records.RUN_FILE).exists():
            stored = StoredRun(path, parts.objects)
        if stored is None or stored.config != checked:
            _require_startable(checked, path)
        runs.append((checked, path, stored))
    program = program_for(runs[0][0], parts)
    return [
        _continue(stored, program, progress, callback)
        if stored
        else _start(checked, program, path, progress, callback)
        for checked, path, stored in runs
    ]


def _gather(env: Any, file: str | Path | None, settings: Mapping[str, Any]) -> dict[str, Any]:
    gathered = {} if file is None else read_toml(file)
    for name, value in {**settings, **({} if env is None else {"env": env})}.items():
        both_tables = isinstance(value, dict) and isinstance(gathered.get(name), dict)
        gathered[name] = gathered[name] | value if both_tables else value
    return gathered


def _combinations(over: Mapping[str, Sequence[float]]) -> list[dict[str, float]]:
    for name, values in over.items():
        if name not in RATES:
            raise UsageError(
                f"{name!r} is not a rate, so it cannot be swept. {suggest(name, RATES)}"
            )
        if not hasattr(values, "__len__") or not 0 < len(values) == len(set(map(str, values))):
            raise UsageError(f"over must give {name} a list of different values, not {values!r}.")
    grid = list(itertools.islice(itertools.product(*over.values()), MAX_SWEEP_RUNS + 1))
    if not over or len(grid) > MAX_SWEEP_RUNS:
        raise UsageError(f"over must name a rate, and make at most {MAX_SWEEP_RUNS:,} runs.")
    return [dict(zip(over, values, strict=True)) for values in grid]


def _require_startable(config: Config, path: Path | None) -> None:
    require_tensorboard(config)
    if path is not None:
        require_unused(path)
    elif config.tensorboard:
        raise UsageError("tensorboard writes into the run folder; set out as well.")


def _start(
    config: Config, program: Program, path: Path | None, progress: bool, callback: Callback | None
) -> Result:
    driver = Driver(config, program, path)
    if path is None:
        return driver.run(None, progress=progress, callback=callback)
    with locked(path):
        require_unused(path)  # Again, since another process may have been quicker.
        return driver.run(None, progress=progress, callback=callback)


def _continue(
    run: StoredRun, program: Program | None, progress: bool, callback: Callback | None
) -> Result:
    with locked(run.folder):
        saved = run.read_checkpoint(set_aside_damaged=True)
        if saved is not None and run.record["status"] == "finished":
            history = run.history_from(saved)
            if history.updates_done == run.record["updates_done"]:
                records.rewrite_tables(run.folder, run.config, history)
                return run.result_from(saved)
        require_tensorboard(run.config)
        driver = Driver(run.config, program or program_for(run.config, run.parts), run.folder)
        _warn_of_changes(run.record, driver.backend)
        return driver.run(saved, progress=progress, callback=callback)


def _warn_of_changes(record: dict[str, Any], backend: dict[str, str]) -> None:
    before, now = record["versions"] | record["backend"], records.versions() | backend
    names = ("platform", "objective", "network", "ecppo", "jaxlib", "gymnax")
    changes = [
        f"{n} {before.get(n)} is now {now.get(n)}" for n in names if before.get(n) != now.get(n)
    ]
    if changes:
        warnings.warn(
            f"{'; '.join(changes)}. The run goes on, but may round differently than before.",
            stacklevel=1,
        )
