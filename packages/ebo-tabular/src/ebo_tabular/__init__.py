"""Samplers of Q-value uncertainty for tabular Thompson sampling."""

from importlib.metadata import version as _version

from ebo_tabular.logged.fitting import Fit, fit
from ebo_tabular.logged.transitions import Transitions, read_transitions
from ebo_tabular.samplers.diagnostics import Diagnostics, MixingWarning
from ebo_tabular.samplers.draws import Samples
from ebo_tabular.samplers.experiment import Experiment, Measurement, run_experiment
from ebo_tabular.samplers.sampling import sample, sample_grid
from ebo_tabular.samplers.settings import SAMPLERS, Settings
from ebo_tabular.samplers.thompson import ThompsonPolicy, thompson_policy

__version__ = _version("ebo-tabular")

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
