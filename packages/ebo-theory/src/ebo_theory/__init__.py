"""Numerical checks of the theorems on Epistemic Bellman Operators."""

from ebo_theory.inputs import InputError
from ebo_theory.mdp import MDP, paper_mdp, random_mdp
from ebo_theory.mdp_io import load_mdp, save_mdp
from ebo_theory.planning import evaluate_policy, iterations_for_tolerance, optimal_q

__all__ = [
    "MDP",
    "InputError",
    "evaluate_policy",
    "iterations_for_tolerance",
    "load_mdp",
    "optimal_q",
    "paper_mdp",
    "random_mdp",
    "save_mdp",
]
