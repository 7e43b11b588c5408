"""One run for each combination of several rates."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ecppo.agents.assembly import split_parts
from ecppo.config.reading import make_config
from ecppo.config.settings import RATES, SETTINGS, Config
from ecppo.errors import UsageError, suggest
from ecppo.run.compilation import program_for
from ecppo.run.results import Callback, Result
from ecppo.run.stored import StoredRun
from ecppo.run.training import carry_on, gather, require_startable, start
from ecppo.store import records
from ecppo.store.folder import require_unused

MAX_SWEEP_RUNS = 1000
_READ_ONLY_BY = {
    "phi_": ("schedule", "sigmoid"),
    "prior_scale": ("critic", "ensemble"),
    "laplace_": ("critic", "laplace"),
    "adam_": ("optimizer", None),
}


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
    labelled, parts = split_parts(gather(env, config, settings))
    root, runs = None if out is None else Path(out).expanduser(), []
    if root is not None and ((root / records.RUN_FILE).exists() or not any(root.glob("*=*/"))):
        require_unused(root)
    for rates in _combinations(over):
        checked = make_config(labelled | rates)
        _require_effective(checked, rates)
        name = ",".join(f"{rate}={getattr(checked, rate)}" for rate in rates)
        path = None if root is None else root / name
        stored = None
        if path is not None and (path / records.RUN_FILE).exists():
            stored = StoredRun(path, parts.objects)
            _require_same(stored, checked)
        else:
            require_startable(checked, path)
        runs.append((checked, path, stored))
    program = program_for(runs[0][0], parts)
    return [
        carry_on(stored, program, progress, callback)
        if stored
        else start(checked, program, path, progress, callback)
        for checked, path, stored in runs
    ]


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


def _require_effective(config: Config, rates: Mapping[str, float]) -> None:
    """A rate that no part reads would give identical runs."""
    for rate in rates:
        for prefix, (setting, reader) in _READ_ONLY_BY.items():
            if rate.startswith(prefix) and getattr(config, setting) != reader:
                raise UsageError(
                    f"{rate} has no effect with {setting} {getattr(config, setting)}; sweep "
                    f"another rate, or change the agent or the {setting}."
                )


def _require_same(stored: StoredRun, config: Config) -> None:
    for name in SETTINGS:
        if (old := getattr(stored.config, name)) != (new := getattr(config, name)):
            raise UsageError(
                f"{stored.folder} already holds a run with {name} {old!r}, not {new!r}; repeat "
                "its settings, or choose another folder."
            )
