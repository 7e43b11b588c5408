"""`ecppo eval` and `ecppo export`."""

import dataclasses
import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import tyro

from ecppo.cli.flags import Pairs, find_parts_here_if_trusted, parse_table
from ecppo.evaluation.arena import Arena, Evaluation, ValueCheck, evaluate_with
from ecppo.policies.policy import Policy
from ecppo.report.student import sum_of_means
from ecppo.training.results import seeds_with_policy
from ecppo.training.stored import StoredRun, is_policy_file, load


@dataclass(frozen=True, kw_only=True)
class _Source:
    folder: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="DIR|FILE")]
    """A run's folder, or a policy file."""
    seed: int | None = None
    """One of the run's seeds."""
    best: bool = False
    """Take the policy with the seed's highest evaluation, not its latest."""
    trust: bool = False
    """Run the code that it names, although you did not store it yourself."""


@dataclass(frozen=True, kw_only=True)
class _Evaluate(_Source):
    """Play whole episodes with each seed's policy. Intervals are 95% ones."""

    episodes: int = 100
    """Episodes per seed."""
    greedy: bool = False
    """Take the most likely action, not a sampled one."""
    env_args: Pairs = field(default_factory=list)
    """Arguments of the environment's constructor, on top of those of training."""
    env_params: Pairs = field(default_factory=list)
    """Fields to replace in a gymnax environment's parameters, on top of those of training."""
    video: Annotated[Path | None, tyro.conf.arg(metavar="FILE")] = None
    """An .mp4 or .gif to record an episode of the first seed in."""
    json: bool = False
    """Print one JSON object."""


@dataclass(frozen=True, kw_only=True)
class _Export(_Source):
    """Write one policy, by default the first seed's, as a file that needs no run."""

    out: Annotated[Path, tyro.conf.arg(metavar="FILE")]
    """An .npz for ecppo.load, or an .onnx of the greedy actions."""
    with_value: bool = False
    """Give an .onnx the outputs value, uncertainty and familiarity too."""


def export(argv: list[str]) -> int:
    options = tyro.cli(_Export, args=argv, prog="ecppo export")
    find_parts_here_if_trusted(options.folder.expanduser(), trust=options.trust)
    policy = load(options.folder, options.seed, best=options.best, trust=options.trust)
    policy.save(options.out, with_value=options.with_value)
    print(f"Wrote {options.out}: seed {policy._seed} at update {policy._updates_done:,}")
    return 0


def evaluate(argv: list[str]) -> int:
    options = tyro.cli(_Evaluate, args=argv, prog="ecppo eval")
    policies, failed = _policies(options)
    first = policies[0]
    args = parse_table("env_args", options.env_args)
    arena = Arena(first, None, args, parse_table("env_params", options.env_params))
    with arena.evaluator(
        options.episodes, first.config.num_envs, greedy=options.greedy
    ) as evaluator:
        if options.video is not None:
            arena.record(first, options.video.expanduser(), first._seed, greedy=options.greedy)
        played = {policy: evaluate_with(evaluator, policy, policy._seed) for policy in policies}
    (_print_json if options.json else _print_text)(options, played, failed)
    return int(bool(failed) or len(_means(played)) < len(played))


def _policies(options: _Source) -> tuple[list[Policy], list[int]]:
    """Return the policies to evaluate, and the seeds that have none."""
    path = options.folder.expanduser()
    find_parts_here_if_trusted(path, trust=options.trust)
    if is_policy_file(path) or options.seed is not None:
        return [load(path, options.seed, best=options.best, trust=options.trust)], []
    run = StoredRun(path, {}, trust=options.trust).result()
    seeds = seeds_with_policy(run, best=options.best) or run.seeds  # Then `policy` says why not.
    return [run.policy(s, best=options.best) for s in seeds], sorted({*run.seeds} - {*seeds})


def _print_json(options: _Evaluate, played: dict[Policy, Evaluation], failed: list[int]) -> None:
    def numbers(interval: tuple[float, ...], value: ValueCheck | None) -> dict[str, Any]:
        finite = (float(number) if math.isfinite(number) else None for number in interval)
        named = dict(zip(("mean", "low", "high"), finite, strict=True))
        return named | {"value": value and dataclasses.asdict(value)}

    seeds = [
        {"seed": policy._seed, "updates_done": policy._updates_done}
        | numbers((one.mean, one.low, one.high), one.value)
        for policy, one in played.items()
    ]
    head = {
        "updates_done": max(policy._updates_done for policy in played),
        "episodes": options.episodes,
        "greedy": options.greedy,
        "best": options.best,
    }
    overall = numbers(sum_of_means([np.array(_means(played))]), _pooled(played))
    print(json.dumps(head | overall | {"seeds": seeds}))


def _print_text(options: _Evaluate, played: dict[Policy, Evaluation], failed: list[int]) -> None:
    latest = f"at update {next(iter(played))._updates_done:,}"
    when = "with each seed's best policy" if options.best else latest
    print(
        f"{options.episodes} {'greedy' if options.greedy else 'sampled'} episodes per seed {when}"
    )
    lines = dict.fromkeys(failed, "failed in training")
    for policy, one in played.items():
        origin = f", from update {policy._updates_done:,}" if options.best else ""
        lines[policy._seed] = _as_text((one.mean, one.low, one.high)) + origin
    for seed in sorted(lines):
        print(f"seed {seed}: {lines[seed]}")
    if len(means := _means(played)) > 1:
        print(f"over {len(means)} seeds: {_as_text(sum_of_means([np.array(means)]))}")
    if value := _pooled(played):
        print(
            f"value at an episode's start: {value.predicted:.4g}, against a discounted return of "
            f"{value.observed:.4g}; error {value.rms_error:.3g} (root mean square), claimed "
            f"uncertainty {value.uncertainty:.3g}"
        )
    if options.video is not None:
        print(f"Wrote {options.video}")


def _means(played: dict[Policy, Evaluation]) -> list[float]:
    return [one.mean for one in played.values() if math.isfinite(one.mean)]


def _pooled(played: dict[Policy, Evaluation]) -> ValueCheck | None:
    checks = np.array([dataclasses.astuple(one.value) for one in played.values() if one.value])
    if not len(checks):
        return None
    predicted, observed, errors, uncertainties = checks.T
    error = math.sqrt(np.mean(errors**2))
    return ValueCheck(predicted.mean(), observed.mean(), error, uncertainties.mean())


def _as_text(interval: tuple[float, ...]) -> str:
    mean, low, high = interval
    return f"{mean:.4g}" + ("" if math.isnan(low) else f"  (95% interval {low:.4g} to {high:.4g})")
