"""Starts a run, or continues a stored one."""

import dataclasses
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ecppo.agents.configuration import (
    config_for,
    draft_config,
    make_config,
    parts_of,
    with_its_class,
)
from ecppo.config.declaration import Whole, convert
from ecppo.config.logs import NO_ENVIRONMENT, LogSettings, is_offline
from ecppo.config.parts import Parts, own_parts
from ecppo.config.reading import gather
from ecppo.config.settings import Config
from ecppo.envs.base import StandIn
from ecppo.errors import UsageError
from ecppo.logs.reading import named
from ecppo.migrations.files import OPTIONAL_BACKEND_KEYS, RUN_FORMAT
from ecppo.runtime import keep_cpu_backend
from ecppo.store import records, tables
from ecppo.store.folder import locked, require_tensorboard, require_unused
from ecppo.store.history import History
from ecppo.training.compilation import Program, environment_for, program_for
from ecppo.training.driver import Driver
from ecppo.training.logged import RunLog, open_log, open_offline_log, reading_config, with_agent_for
from ecppo.training.results import Callback, Result
from ecppo.training.stored import StoredRun
from ecppo.training.warm_start import init_digest, with_inherited


def train(
    env: Any = None,
    *,
    out: str | Path | None = None,
    config: str | Path | None = None,
    progress: bool = True,
    callback: Callback | None = None,
    trust: bool = False,
    observation_space: Any = None,
    action_space: Any = None,
    **settings: Any,
) -> Result:
    """Train an agent.

    Args:
        env: A gymnax name, a name such as "gymnasium:ID", "module:factory", an environment, a
            vector of them, or a factory. With `data` it may be left out.
        out: A new or empty folder for metrics and checkpoints. None writes nothing.
        config: A TOML file of settings, which those given here override.
        progress: Whether to show progress on stderr.
        callback: Gets the `Result` so far about once a second. Returning True stops the run.
        trust: Import the parts that `init` names, although you did not store it yourself.
        observation_space: With `data` and no `env`, a Gymnasium space in place of the log's own.
        action_space: Likewise.
        **settings: Fields of `Config` and of the agent's `Settings`. Those that take `module:name`
            take the object too, and `init` takes a `Policy`. `data` takes a `Log`, a table in a
            file or in memory, a dict of arrays, or a Minari dataset.

    Returns:
        The metrics and policies of all seeds.

    Raises:
        UsageError: For a bad setting, part or folder.
        KeyboardInterrupt: After Ctrl-C or SIGTERM, once a checkpoint is written.

    Example:
        >>> result = train("Catch-bsuite", agent="ppo", seeds=2, steps=100_000, progress=False)
        >>> result.metrics["episode_return"].shape
        (2, 195)
        >>> result.recent_return() > 0.9
        True
    """
    keep_cpu_backend()
    given = with_inherited(gather(env, config, settings), trust=trust)
    path = None if out is None else Path(out).expanduser()
    spaces = observation_space, action_space
    if given.get("data") is not None and given.get("env") is None:
        return _train_offline(given, spaces, path, progress, callback)
    if any(space is not None for space in spaces):
        raise UsageError("observation_space and action_space are for data without an environment.")
    has_log = given.get("data") is not None
    given |= {"data": named(given["data"])} if has_log else {}
    draft, parts = reading_config(given) if has_log else draft_config(given), parts_of(given)
    require_startable(draft, path)
    environment, log = environment_for(draft, parts), None
    try:
        if isinstance(draft, LogSettings) and has_log:
            given = with_agent_for(environment.spaces, given)
            log = open_log(draft, parts := parts_of(given), environment.spaces)
            environment.spaces = log.spaces
        checked = config_for(given, environment)
        program = program_for(checked, parts, environment)
        return start(checked, program, path, progress, callback, log)
    finally:
        environment.shutdown()  # A refusal must not leave a simulator taken.


def _train_offline(
    given: dict[str, Any],
    spaces: tuple[Any, Any],
    path: Path | None,
    progress: bool,
    callback: Callback | None,
) -> Result:
    given = given | {"env": NO_ENVIRONMENT, "data": named(given["data"])}
    draft = reading_config(given)
    require_startable(draft, path)
    log = open_offline_log(given, draft, *spaces)
    given = with_agent_for(log.spaces, given)
    config = make_config(given, log.spaces)
    program = program_for(config, parts_of(given), StandIn(log.spaces))
    return start(config, program, path, progress, callback, log)


def pretrained_weights(config: Config, log: RunLog | None, progress: bool) -> list[Any] | None:
    """Train each seed on the log alone, if a run in an environment is to start from that."""
    if log is None or not isinstance(config, LogSettings) or is_offline(config) or config.init:
        return None
    offline = make_config(config.for_pretraining(), log.spaces)
    program = program_for(offline, Parts(), StandIn(log.spaces))
    result = Driver(offline, program, None, log=log).run(progress=progress, callback=None)
    return [result.policy(seed)._weights for seed in result.seeds]


def resume(
    folder: str | Path,
    *,
    steps: float | None = None,
    progress: bool = True,
    callback: Callback | None = None,
    trust: bool = False,
    **parts: Any,
) -> Result:
    """Continue a run from its checkpoint, to the same bits as if it had never stopped.

    Args:
        folder: The run's folder.
        steps: A larger total budget per seed. From here on, the learning rate and the entropy
            weight are those that a run with this budget would have had at the same update.
        progress: As for `train`.
        callback: As for `train`.
        trust: As for `load`. From then on the run carries your signature.
        **parts: Parts that `train` got as objects must be passed again, under the same names.
            `data` may also be the new path of a log that has moved.

    Returns:
        The whole run, from its first update.

    Raises:
        UsageError: For a folder that is missing, damaged, in use or at odds with itself, a smaller
            budget, or any other change of a setting.
        KeyboardInterrupt: As `train` does.

    Example:
        >>> train("Catch-bsuite", agent="ppo", steps=16_384, out="runs/short").updates_done
        128
        >>> resume("runs/short", steps=32_768).updates_done
        256
    """
    return resume_stored(StoredRun(folder, parts, trust=trust), None, progress, callback, steps)


def require_startable(config: Config, path: Path | None) -> None:
    require_tensorboard(config)
    if path is not None:
        require_unused(path)
    elif config.tensorboard:
        raise UsageError("tensorboard writes into the run folder; set out as well.")


def start(
    config: Config,
    program: Program,
    path: Path | None,
    progress: bool,
    callback: Callback | None,
    log: RunLog | None = None,
) -> Result:
    if program.env.unsaved_state is not None:
        raise UsageError(program.env.unsaved_state)
    digest = None if path is None else init_digest(config)
    signature = None if path is None else Parts().signature(config)
    origin = _origin(program, digest, signature) | ({"log_digest": log.digest} if log else {})
    pretrained = pretrained_weights(config, log, progress)
    driver = Driver(config, program, path, origin=origin, log=log, pretrained=pretrained)
    if path is None:
        return driver.run(progress=progress, callback=callback)
    with locked(path):
        require_unused(path)  # Again, since another process may have been quicker.
        return driver.run(progress=progress, callback=callback)


def resume_stored(
    run: StoredRun,
    program: Program | None,
    progress: bool,
    callback: Callback | None,
    steps: float | None = None,
) -> Result:
    config, earlier_steps = run.config, run.record["earlier_steps"]
    if steps is not None and (longer := extended(config, steps)).updates > config.updates:
        config, earlier_steps = longer, [*earlier_steps, config.steps]
    with locked(run.folder):
        saved = run.read_checkpoint(set_aside_damaged=True)
        if saved is not None and run.record["status"] == "finished" and config is run.config:
            history = History.restored(config, saved)
            if history.updates_done == run.record["updates_done"]:
                tables.rewrite_tables(run.folder, config, history)
                return run.result_from(saved)
        require_tensorboard(config)
        run.parts.require_trust(config, "env", *own_parts(config))
        config = with_its_class(config, run.parts)
        log = _log_again(run, config, has_checkpoint=saved is not None)
        if is_offline(config):
            program = program_for(config, run.parts, StandIn(run.spaces))
        elif program is None:
            env = environment_for(config, run.parts, run.spaces)
            env.spaces = dataclasses.replace(env.spaces, columns=run.spaces.columns)
            program = program_for(config, run.parts, env)
        digest = init_digest(config) if saved is None else run.record["init_digest"]
        origin = _origin(program, digest, run.parts.signature(config) or run.record["signature"])
        origin["started_in_format"] = run.record["started_in_format"]
        origin |= {name: run.record[name] for name in run.record.keys() & {"log_digest"}}
        pretrained = pretrained_weights(config, log, progress) if saved is None else None
        driver = Driver(config, program, run.folder, saved, earlier_steps, origin, log, pretrained)
        _warn_of_other_libraries(run.record["env_versions"], program.env.versions)
        _warn_of_changes(run.record, driver.backend)
        if program.env.unsaved_state is not None:
            warnings.warn(f"The run goes on, but {program.env.unsaved_state}", stacklevel=1)
        return driver.run(progress=progress, callback=callback)


def _log_again(run: StoredRun, config: Config, *, has_checkpoint: bool) -> RunLog | None:
    if not isinstance(config, LogSettings) or config.data is None:
        return None
    if has_checkpoint and not is_offline(config) and "data" not in run.parts.objects:
        return None  # The buffer holds all of it.
    log = open_log(config, run.parts, run.spaces)
    if log.digest != run.record.get("log_digest"):
        raise UsageError(
            f"this is another log than the one that {run.folder} was trained on. Restore that, or "
            "train a new run on this one."
        )
    return log


def extended(config: Config, steps: float) -> Config:
    longer = dataclasses.replace(config, steps=convert("steps", Whole, steps))
    if longer.updates < config.updates:
        raise UsageError(
            f"steps is the total budget, and can only grow: give {config.steps:,} or more, not "
            f"{longer.steps:,}."
        )
    longer.check_sizes()
    return longer


def _origin(program: Program, digest: str | None, signature: str | None) -> dict[str, Any]:
    return {
        "env_versions": dict(program.env.versions),
        "init_digest": digest,
        "signature": signature,
        "started_in_format": RUN_FORMAT,
    }


def _warn_of_other_libraries(before: Mapping[str, str], now: Mapping[str, str]) -> None:
    changes = [f"{n} {before[n]} is now {now[n]}" for n in now if before.get(n, now[n]) != now[n]]
    if changes:
        warnings.warn(
            f"{'; '.join(changes)}. The run goes on, but a library may have changed the task, such "
            "as its rules or its time limit.",
            stacklevel=1,
        )


def _warn_of_changes(record: dict[str, Any], backend: dict[str, str]) -> None:
    before, now = record["versions"] | record["backend"], records.versions() | backend
    names = ["platform", "objective", "network", "ecppo", "jaxlib", "gymnax"]
    if (backend["platform"], backend.get("network")) == ("cpu", "reference"):
        names.append("cores")  # XLA splits its sums among them.
    names += [name for name in OPTIONAL_BACKEND_KEYS if name in before]
    changes = [
        f"{n} {before.get(n)} is now {now.get(n)}" for n in names if before.get(n) != now.get(n)
    ]
    if changes:
        warnings.warn(
            f"{'; '.join(changes)}. The run goes on, but may round differently than before.",
            stacklevel=1,
        )
