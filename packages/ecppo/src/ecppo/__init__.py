"""PPO and Epistemic Clipping PPO in JAX. The names listed here are the whole public interface."""

from ecppo.agents.base import Agent
from ecppo.agents.ppo.agent import Ppo
from ecppo.config.declaration import setting
from ecppo.config.settings import Config
from ecppo.core.clipping import SigmoidSchedule
from ecppo.critics.base import Critic
from ecppo.critics.check import check_critic
from ecppo.envs.trial import check_env
from ecppo.errors import UsageError
from ecppo.evaluation.arena import Evaluation, evaluate
from ecppo.kernels.objective import clipped_objective
from ecppo.learning.additions import ExtraLoss, IntrinsicReward
from ecppo.learning.episodes import Returns
from ecppo.learning.state import State
from ecppo.learning.transitions import Transitions
from ecppo.logs.log import Log
from ecppo.logs.recording import record
from ecppo.logs.verdict import Verdict
from ecppo.loops.agent_check import check_agent
from ecppo.loops.learner import Learner
from ecppo.loops.pure import make
from ecppo.networks.perceptron import Perceptron
from ecppo.policies.policy import Policy
from ecppo.store.curves import Curves
from ecppo.store.records import versions as _versions
from ecppo.store.study_folder import read_study
from ecppo.study.runner import run_study
from ecppo.study.sweeps import sweep
from ecppo.training.results import Result
from ecppo.training.runs import resume, train
from ecppo.training.stored import load

__version__ = _versions().get("ecppo", "0+unknown")

__all__ = [
    "Agent",
    "Config",
    "Critic",
    "Curves",
    "Evaluation",
    "ExtraLoss",
    "IntrinsicReward",
    "Learner",
    "Log",
    "Perceptron",
    "Policy",
    "Ppo",
    "Result",
    "Returns",
    "SigmoidSchedule",
    "State",
    "Transitions",
    "UsageError",
    "Verdict",
    "check_agent",
    "check_critic",
    "check_env",
    "clipped_objective",
    "evaluate",
    "load",
    "make",
    "read_study",
    "record",
    "resume",
    "run_study",
    "setting",
    "sweep",
    "train",
]
