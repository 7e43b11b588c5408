"""The `ebo-theory` command."""

import os
import sys
from collections.abc import Sequence
from typing import Annotated

import tyro

from ebo_theory import output
from ebo_theory.counterexamples import double_q_counterexamples
from ebo_theory.inputs import InputError
from ebo_theory.mdp import PAPER_NOISE_VARIANCE, paper_mdp
from ebo_theory.mdp_io import load_mdp
from ebo_theory.verify import verify_mdp


def _verify(
    mdp: Annotated[str | None, tyro.conf.arg(metavar="MDP")] = None,
    /,
    noise_var: float = PAPER_NOISE_VARIANCE,
    gamma: float | None = None,
    seed: int = 0,
    json: bool = False,
) -> int:
    """Check Theorems 1 and 2 on an MDP. Exits with 1 if a check fails.

    Args:
        mdp: A JSON or NPZ file, or gymnasium:ID. Without one, the paper's example.
        noise_var: The variance of the Gaussian noise on each Q-value.
        gamma: A discount in place of the file's. An environment needs one.
        seed: For the random laws and the Monte Carlo chains.
        json: Print one JSON object in place of the table.
    """
    if mdp is None and gamma is not None:
        raise InputError("the paper's example has its own gamma; give an MDP, or leave out --gamma")
    problem = paper_mdp() if mdp is None else load_mdp(mdp, gamma=gamma)
    report = verify_mdp(problem, noise_var=noise_var, seed=seed)
    if json:
        output.print_json(report.checks, mean=report.mean, covariance=report.covariance)
    else:
        policy = "uniform (none given)" if problem.policy is None else "as given"
        print("The paper's example" if mdp is None else mdp)
        print(
            f"S = {problem.num_states}, A = {problem.num_actions}, gamma = {problem.gamma}, "
            f"noise variance {noise_var:g}, policy {policy}\n"
        )
        output.print_array("Mean of the fixed point", report.mean)
        output.print_array("Its covariance", report.covariance)
        print()
        output.print_table(report.checks)
    return 0 if report.passed else 1


def _double_q(seed: int = 0, json: bool = False) -> int:
    """Show that the Double-Q EBO is no contraction. Exits with 1 if an example fails to show it.

    Args:
        seed: For the simulated examples.
        json: Print one JSON object in place of the table.
    """
    checks = double_q_counterexamples(seed=seed)
    if json:
        output.print_json(checks)
    else:
        output.print_table(checks)
    return 0 if all(checks) else 1


def main(argv: Sequence[str] | None = None) -> int:
    try:
        status = tyro.extras.subcommand_cli_from_dict(
            {"verify": _verify, "double-q": _double_q},
            prog="ebo-theory",
            description="Numerical checks of the theorems on Epistemic Bellman Operators.",
            args=argv,
            config=(tyro.conf.FlagCreatePairsOff,),
        )
        sys.stdout.flush()
        return status
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # Otherwise Python reports the closed pipe once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
