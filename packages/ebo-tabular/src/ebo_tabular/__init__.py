"""Q-value uncertainty in finite MDPs: from logs, from known models, and for exploring."""

from importlib.metadata import version as _version

from ebo_tabular.logged.evaluation import Comparison, Estimate, PolicyValue, ThinPair
from ebo_tabular.logged.fitting import fit
from ebo_tabular.logged.reading.logs import read_transitions
from ebo_tabular.logged.reading.steps import Steps, read_steps
from ebo_tabular.logged.reading.transitions import Transitions
from ebo_tabular.logged.results import Fit
from ebo_tabular.online.agents import AGENTS
from ebo_tabular.online.learning import learn
from ebo_tabular.online.results import Learning
from ebo_tabular.samplers.diagnostics import Diagnostics, MixingWarning
from ebo_tabular.samplers.draws import Samples
from ebo_tabular.samplers.experiment import Experiment, Measurement, run_experiment
from ebo_tabular.samplers.sampling import sample, sample_grid
from ebo_tabular.samplers.settings import SAMPLERS, Settings
from ebo_tabular.samplers.thompson import ThompsonPolicy, thompson_policy

__version__ = _version("ebo-tabular")

__all__ = [
    "AGENTS",
    "SAMPLERS",
    "Comparison",
    "Diagnostics",
    "Estimate",
    "Experiment",
    "Fit",
    "Learning",
    "Measurement",
    "MixingWarning",
    "PolicyValue",
    "Samples",
    "Settings",
    "Steps",
    "ThinPair",
    "ThompsonPolicy",
    "Transitions",
    "fit",
    "learn",
    "read_steps",
    "read_transitions",
    "run_experiment",
    "sample",
    "sample_grid",
    "thompson_policy",
]
