"""Samplers of Q-value uncertainty for tabular Thompson sampling."""

from ebo_tabular.diagnostics import Diagnostics, MixingWarning
from ebo_tabular.experiment import Experiment, Measurement, run_experiment
from ebo_tabular.fitting import Fit, fit
from ebo_tabular.sampling import Samples, sample, sample_grid
from ebo_tabular.settings import SAMPLERS, Settings
from ebo_tabular.thompson import ThompsonPolicy, thompson_policy
from ebo_tabular.transitions import Transitions, read_transitions

__all__ = [
    "SAMPLERS",
    "Diagnostics",
    "Experiment",
    "Fit",
    "Measurement",
    "MixingWarning",
    "Samples",
    "Settings",
    "ThompsonPolicy",
    "Transitions",
    "fit",
    "read_transitions",
    "run_experiment",
    "sample",
    "sample_grid",
    "thompson_policy",
]
