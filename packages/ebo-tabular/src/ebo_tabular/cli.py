"""The `ebo-tabular` command."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import tyro
from rich.console import Console
from rich.progress import Progress

from ebo_tabular.logged.fitting import DEFAULT_SAMPLER, check_fit_options, fit
from ebo_tabular.logged.transitions import DecimalMark, read_transitions
from ebo_tabular.output import display, records
from ebo_tabular.samplers.diagnostics import MixingWarning
from ebo_tabular.samplers.experiment import Experiment, run_experiment
from ebo_tabular.samplers.sampling import sample
from ebo_tabular.samplers.settings import DEFAULT_SETTINGS, SamplerName, Settings
from ebo_tabular.samplers.thompson import thompson_policy
from ebo_theory import InputError, load_mdp

_PAPER = Experiment()
_NO_PREFIX = tyro.conf.arg(name="")


def _sample(
    mdp: Annotated[Path, tyro.conf.arg(metavar="MDP")],
    /,
    sampler: SamplerName,
    sigma: float,
    settings: Annotated[Settings, _NO_PREFIX] = DEFAULT_SETTINGS,
    seed: int = 0,
    json: bool = False,
) -> None:
    """Sample the Q-values of an MDP and evaluate Thompson sampling on them.

    Args:
        mdp: A JSON or NPZ file with transitions, rewards and gamma.
        sampler: Which law to draw from, and how.
        sigma: The standard deviation of the noise on each Bellman backup.
        seed: The same seed gives the same draws.
        json: Print one JSON object in place of the table.
    """
    model = load_mdp(mdp)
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
    sampler: SamplerName = DEFAULT_SAMPLER,
    level: float = 0.9,
    prior_mean: float | None = None,
    prior_std: float | None = None,
    decimal: DecimalMark | None = None,
    settings: Annotated[Settings, _NO_PREFIX] = DEFAULT_SETTINGS,
    seed: int = 0,
    out: Path | None = None,
    json: bool = False,
) -> None:
    """Estimate optimal Q-values, with intervals, from logged transitions.

    Args:
        transitions: A CSV with columns state, action, reward, next_state and optionally done.
        gamma: The discount.
        sampler: The default is the one whose intervals covered the true Q best in simulation.
        level: The share of draws inside each interval.
        prior_mean: Mean Q of pairs never visited. By default that of an average row.
        prior_std: Its standard deviation. By default the spread over rows.
        decimal: The decimal mark of the rewards, if the file leaves it open.
        seed: The same seed gives the same result.
        out: A folder in which to create fit.csv, fit.json and fit.png.
        json: Print one JSON object in place of the table.
    """
    check_fit_options(gamma, level, prior_mean, prior_std)
    settings.check_for(sampler)
    if out is not None:
        records.check_folder(out, ("fit.csv", "fit.json", "fit.png"))
    log = read_transitions(transitions, decimal=decimal)
    with Console(stderr=True).status("Sampling"):
        result = fit(
            log,
            gamma,
            sampler,
            settings,
            level=level,
            prior_mean=prior_mean,
            prior_std=prior_std,
            seed=seed,
        )
    if out is not None:
        from ebo_tabular.figures import fit_figure

        files = {"fit.csv": records.fit_csv(result), "fit.json": records.fit_json(result).encode()}
        _save(out, files | {"fit.png": _png(fit_figure(result))})
    if json:
        print(records.fit_json(result))
    else:
        display.print_fit(result)


def _experiment(
    experiment: Annotated[Experiment, _NO_PREFIX] = _PAPER, out: Path = Path("runs/tabular")
) -> None:
    """Run the paper's Thompson sampling experiment.

    Args:
        out: A folder in which to create gaps.csv and gaps.png.
    """
    from ebo_tabular.figures import gap_figure

    records.check_folder(out, ("gaps.csv", "gaps.png"))
    console = Console(stderr=True)
    total = len(experiment.samplers) * experiment.mdps
    with Progress(console=console, disable=not console.is_terminal) as progress:
        task = progress.add_task("Sampling", total=total)

        def advance() -> None:
            progress.advance(task)
            if progress.disable:
                sys.stderr.write(f"sampled {progress.tasks[0].completed:.0f} of {total}\n")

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
            {"sample": _sample, "fit": _fit, "experiment": _experiment},
            prog="ebo-tabular",
            description="Samplers of Q-value uncertainty for tabular Thompson sampling.",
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
