"""The `ebo-tabular` command."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import tyro

from ebo_tabular.logged.evaluation import policy_columns
from ebo_tabular.logged.fitting import DEFAULT_SAMPLES, fit
from ebo_tabular.logged.reading.episodes import Gaps, LastRows
from ebo_tabular.logged.reading.numbers import DecimalMark
from ebo_tabular.logged.results import fit_columns
from ebo_tabular.online.agents import AGENTS, AgentName
from ebo_tabular.online.learning import learn
from ebo_tabular.online.results import curve_columns, episode_columns
from ebo_tabular.output import display, records
from ebo_tabular.output.progress import progress
from ebo_tabular.samplers.diagnostics import MixingWarning
from ebo_tabular.samplers.experiment import Experiment, run_experiment
from ebo_tabular.samplers.sampling import sample
from ebo_tabular.samplers.settings import DEFAULT_SETTINGS, SamplerName, Settings
from ebo_tabular.samplers.thompson import thompson_policy
from ebo_theory import InputError, load_mdp

_PAPER = Experiment()
_NO_PREFIX = tyro.conf.arg(name="")
_FILE_OR_COLUMN = tyro.conf.arg(metavar="FILE|COLUMN")


def _sample(
    mdp: Annotated[str, tyro.conf.arg(metavar="MDP")],
    /,
    sampler: SamplerName,
    sigma: float,
    gamma: float | None = None,
    settings: Annotated[Settings, _NO_PREFIX] = DEFAULT_SETTINGS,
    seed: int = 0,
    json: bool = False,
) -> None:
    """Sample the Q-values of an MDP and evaluate Thompson sampling on them.

    Args:
        mdp: A JSON or NPZ file with transitions, rewards and gamma, or gymnasium:ID.
        sampler: Which law to draw from, and how.
        sigma: The standard deviation of the noise on each Bellman backup.
        gamma: A discount in place of the file's. An environment needs one.
        seed: The same seed gives the same draws.
        json: Print one JSON object in place of the table.
    """
    model = load_mdp(mdp, gamma=gamma)
    samples = sample(model, sampler, sigma, settings, seed=seed)
    thompson = thompson_policy(model, samples.draws)
    if json:
        run = {"sampler": sampler, "sigma": sigma, "mean": samples.mean, "std": samples.std}
        print(records.to_json(samples.diagnostics, **run, **vars(thompson)))
    else:
        display.print_samples(sampler, samples, thompson)


def _fit(
    transitions: Annotated[Path, tyro.conf.arg(metavar="TRANSITIONS.csv")],
    /,
    gamma: float,
    level: float = 0.9,
    policy: Annotated[str | None, tyro.conf.arg(metavar="FILE|COLUMN|best")] = None,
    baseline: Annotated[str | None, _FILE_OR_COLUMN] = None,
    features: bool = False,
    start: tuple[str, ...] = (),
    unavailable: Path | None = None,
    only_logged: bool = False,
    untried_range: Annotated[tuple[float, float] | None, tyro.conf.arg(metavar="LOW HIGH")] = None,
    prior_mean: float | None = None,
    prior_std: float | None = None,
    columns: tuple[str, ...] = (),
    decimal: DecimalMark | None = None,
    last_rows: LastRows | None = None,
    gaps: Gaps | None = None,
    samples: int = DEFAULT_SAMPLES,
    seed: int = 0,
    out: Path | None = None,
    json: bool = False,
) -> None:
    """Estimate optimal Q-values, or a policy's value, with intervals from logged transitions.

    Args:
        transitions: A CSV with columns state, action, reward, next_state and optionally done. A
            column episode or time can stand in for next_state.
        gamma: The discount. It may be 1 if every episode ends. At 0 no next states are needed.
        level: The probability with which each interval should hold the true value.
        policy: A policy to evaluate: a CSV with columns state, action and optionally probability,
            a column of the log that holds its actions, or best, for the best that the log supports.
        baseline: A second such policy to compare it with. By default the one that wrote the log.
        features: Share what is known between near states, whose numbers may be continuous.
        start: The states from which to value it. By default where the log's episodes begin.
        unavailable: A CSV with columns state and action: the pairs to rule out.
        only_logged: Rule out every action that the log never takes in a state.
        untried_range: The lowest and highest Q of pairs never visited. Without this or a prior,
            an interval's end that rests on them is infinite.
        prior_mean: Mean Q of pairs never visited.
        prior_std: Its standard deviation.
        columns: The log's own names for the columns, in the order above or as in reward=profit.
            A state may have several, as in state=stock,orders. ignore=a,b names columns that say
            nothing about the order of the rows.
        decimal: The decimal mark of the log's numbers, if the file leaves it open.
        last_rows: Whether episodes end at their last rows or are cut off, where no column says.
        gaps: Whether rows are missing where the times skip a step, or follow each other anyway.
        samples: The number of draws.
        seed: The same seed gives the same result.
        out: A folder in which to create fit.csv, fit.json, fit.png and, for a policy, value.csv.
        json: Print one JSON object in place of the tables.
    """
    if out is not None:
        records.check_folder(out, ["fit.csv", "fit.json", "fit.png"] + ["value.csv"] * bool(policy))
    with progress("Sampling", samples) as advance:
        result = fit(
            transitions,
            gamma,
            samples=samples,
            level=level,
            prior_mean=prior_mean,
            prior_std=prior_std,
            untried_range=untried_range,
            seed=seed,
            policy=policy,
            baseline=baseline,
            start=list(start) or None,
            unavailable=unavailable,
            only_logged=only_logged,
            columns=columns,
            decimal=decimal,
            last_rows=last_rows,
            gaps=gaps,
            features=features,
            on_progress=advance,
        )
    if out is not None:
        from ebo_tabular.figures import fit_figure

        files = {
            "fit.csv": records.to_csv(fit_columns(result), records.FIT_VERSION),
            "fit.json": records.fit_json(result).encode(),
            "fit.png": _png(fit_figure(result)),
        }
        if result.policy is not None:
            files["value.csv"] = records.to_csv(policy_columns(result.policy), records.FIT_VERSION)
        _save(out, files)
    if json:
        print(records.fit_json(result))
    else:
        display.print_fit(result)


def _learn(
    task: Annotated[str, tyro.conf.arg(metavar="TASK")],
    /,
    agents: tuple[AgentName, ...] = AGENTS,
    episodes: int = 500,
    seeds: int = 10,
    gamma: float | None = None,
    horizon: int | None = None,
    noise: float | None = None,
    epsilon: float = 0.1,
    seed: int = 0,
    out: Path | None = None,
    json: bool = False,
) -> None:
    """Let agents learn a task by Thompson sampling, and compare their regret.

    Args:
        task: deep-sea:N, river-swim, gymnasium:ID with discrete spaces, or an MDP file.
        agents: The agents to compare.
        episodes: The length of each run.
        seeds: The number of independent runs of each agent.
        gamma: The discount with which agents plan. By default the task's, or 0.99 for Gymnasium.
        horizon: The most steps in an episode. By default the task's limit, or else 1/(1-gamma).
        noise: The deviation of the noise on the reward of a pair never tried. By default 0.3 times
            the size of the best reward.
        epsilon: How often epsilon-greedy acts at random.
        seed: The first run's seed; the others count up.
        out: A folder in which to create learn.csv, learn.json, learn.png and episodes.csv.
        json: Print one JSON object in place of the table.
    """
    if out is not None:
        records.check_folder(out, ("learn.csv", "learn.json", "learn.png", "episodes.csv"))
    with progress("Learning", len(agents) * seeds * episodes) as advance:
        result = learn(
            task,
            agents,
            episodes=episodes,
            seeds=seeds,
            gamma=gamma,
            horizon=horizon,
            noise=noise,
            epsilon=epsilon,
            seed=seed,
            on_progress=advance,
        )
    if out is not None:
        from ebo_tabular.figures import learning_figure

        files = {
            "learn.csv": records.to_csv(curve_columns(result)),
            "learn.json": records.learning_json(result).encode(),
            "learn.png": _png(learning_figure(result)),
            "episodes.csv": records.to_csv(episode_columns(result)),
        }
        _save(out, files)
    if json:
        print(records.learning_json(result))
    else:
        display.print_learning(result)


def _experiment(
    experiment: Annotated[Experiment, _NO_PREFIX] = _PAPER, out: Path = Path("runs/tabular")
) -> None:
    """Run the paper's Thompson sampling experiment.

    Args:
        out: A folder in which to create gaps.csv and gaps.png.
    """
    from ebo_tabular.figures import gap_figure

    records.check_folder(out, ("gaps.csv", "gaps.png"))
    with progress("Sampling", len(experiment.samplers) * experiment.mdps) as advance:
        rows = run_experiment(experiment, advance)
    _save(out, {"gaps.csv": records.experiment_csv(rows), "gaps.png": _png(gap_figure(rows))})
    display.print_experiment(rows)


def _png(figure: Any) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110)
    return image.getvalue()


def _save(folder: Path, files: dict[str, bytes]) -> None:
    records.write_files(folder, files)
    print(f"Wrote {', '.join(files)} in {folder}", file=sys.stderr)


def _run(argv: Sequence[str] | None) -> None:
    # Warnings come last, where a long table cannot scroll them away.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", MixingWarning)
        tyro.extras.subcommand_cli_from_dict(
            {"sample": _sample, "fit": _fit, "learn": _learn, "experiment": _experiment},
            prog="ebo-tabular",
            description="Q-value uncertainty from logs and MDPs, and agents that explore with it.",
            args=argv,
            config=(tyro.conf.FlagCreatePairsOff,),
        )
    sys.stdout.flush()
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        print(f"warning: {message}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # labels may exceed its encoding
    try:
        _run(argv)
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:
        # The reader has gone, so the flush at exit needs somewhere else to write.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    return 0
