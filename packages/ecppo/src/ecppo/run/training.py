"""Starts a run, or continues a stored one."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ecppo.agents.assembly import split_parts
from ecppo.config.reading import make_config, read_toml
from ecppo.config.settings import Config
from ecppo.errors import UsageError
from ecppo.run.compilation import Program, program_for
from ecppo.run.driver import Driver
from ecppo.run.results import Callback, Result
from ecppo.run.stored import StoredRun
from ecppo.store import records
from ecppo.store.folder import locked, require_tensorboard, require_unused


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
    labelled, parts = split_parts(gather(env, config, settings))
    checked = make_config(labelled)
    path = None if out is None else Path(out).expanduser()
    require_startable(checked, path)
    return start(checked, program_for(checked, parts), path, progress, callback)


def resume(
    folder: str | Path, *, progress: bool = True, callback: Callback | None = None, **parts: Any
) -> Result:
    """Continue a run from its checkpoint, to the same bits as if it had never stopped.

    Parts that were passed to `train` as objects must be passed again, under the same names.
    """
    return carry_on(StoredRun(folder, parts), None, progress, callback)


def gather(env: Any, file: str | Path | None, settings: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(file, str | Path | None):
        raise UsageError("config is the path of a TOML file; pass other settings as keywords.")
    gathered = {} if file is None else read_toml(file)
    for name, value in {**settings, **({} if env is None else {"env": env})}.items():
        both_tables = isinstance(value, dict) and isinstance(gathered.get(name), dict)
        gathered[name] = gathered[name] | value if both_tables else value
    return gathered


def require_startable(config: Config, path: Path | None) -> None:
    require_tensorboard(config)
    if path is not None:
        require_unused(path)
    elif config.tensorboard:
        raise UsageError("tensorboard writes into the run folder; set out as well.")


def start(
    config: Config, program: Program, path: Path | None, progress: bool, callback: Callback | None
) -> Result:
    driver = Driver(config, program, path)
    if path is None:
        return driver.run(None, progress=progress, callback=callback)
    with locked(path):
        require_unused(path)  # Again, since another process may have been quicker.
        return driver.run(None, progress=progress, callback=callback)


def carry_on(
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
    names = ["platform", "objective", "network", "ecppo", "jaxlib", "gymnax"]
    if (backend["platform"], backend["network"]) == ("cpu", "reference"):
        names.append("cores")  # XLA splits its sums among them.
    changes = [
        f"{n} {before.get(n)} is now {now.get(n)}" for n in names if before.get(n) != now.get(n)
    ]
    if changes:
        warnings.warn(
            f"{'; '.join(changes)}. The run goes on, but may round differently than before.",
            stacklevel=1,
        )
