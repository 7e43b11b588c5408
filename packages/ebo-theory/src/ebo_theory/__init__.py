"""Numerical checks of the theorems on Epistemic Bellman Operators."""

from importlib.metadata import version as _version

from ebo_theory.bellman import (
    evaluation_operator,
    lambda_operator,
    n_step_operator,
    optimality_operator,
)
from ebo_theory.checks import Check
from ebo_theory.contraction import check_contraction
from ebo_theory.counterexamples import double_q_counterexamples
from ebo_theory.environments import gymnasium_mdp
from ebo_theory.epistemic import double_q_samples, ebo_coupled, ebo_gaussian, ebo_samples
from ebo_theory.gaussian import Gaussian, GaussianNoise
from ebo_theory.inputs import InputError
from ebo_theory.lyapunov import fixed_point
from ebo_theory.mdp import MDP, paper_mdp, random_mdp
from ebo_theory.mdp_io import load_mdp, save_mdp
from ebo_theory.operators import AffineOperator, Operator
from ebo_theory.planning import evaluate_policy, iterations_for_tolerance, optimal_q
from ebo_theory.verify import Report, verify_mdp
from ebo_theory.wasserstein import gaussian_w2, sample_wasserstein

__version__ = _version("ebo-theory")

__all__ = [
    "MDP",
    "AffineOperator",
    "Check",
    "Gaussian",
    "GaussianNoise",
    "InputError",
    "Operator",
    "Report",
    "check_contraction",
    "double_q_counterexamples",
    "double_q_samples",
    "ebo_coupled",
    "ebo_gaussian",
    "ebo_samples",
    "evaluate_policy",
    "evaluation_operator",
    "fixed_point",
    "gaussian_w2",
    "gymnasium_mdp",
    "iterations_for_tolerance",
    "lambda_operator",
    "load_mdp",
    "n_step_operator",
    "optimal_q",
    "optimality_operator",
    "paper_mdp",
    "random_mdp",
    "sample_wasserstein",
    "save_mdp",
    "verify_mdp",
]
