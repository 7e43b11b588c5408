"""Every setting of a run, declared once. The reference page has a section for each class."""

import dataclasses
from dataclasses import MISSING, dataclass
from typing import Annotated, Literal

from annotated_types import Ge, Le
from pydantic import BeforeValidator

from ecppo.config.declaration import (
    Count,
    NonNegative,
    Number,
    Positive,
    Share,
    Switch,
    Table,
    Text,
    Whole,
    setting,
)
from ecppo.envs.base import EnvOptions
from ecppo.kernels.backend import Backend
from ecppo.kernels.perceptron import Activation

MAX_SEEDS = 10_000

Members = Annotated[Whole, Ge(1), Le(1000)]
Release = Annotated[Literal["0.2", "0.3"], BeforeValidator(str)]
Width = Annotated[Whole, Ge(1), Le(2**14)]

_SIGMOID, _ENSEMBLE = ("schedule", "sigmoid"), ("critic", "ensemble")
_LAPLACE, _PQN = ("critic", "laplace"), ("agent", "pqn")


@dataclass(frozen=True, kw_only=True)
class _Run:
    """The run"""

    env: Text = setting(
        MISSING, "A gymnax name, LIBRARY:ID such as gymnasium:Taxi-v4, or module:factory."
    )
    agent: Text = setting(
        "ensemble",
        "Which agent to train: a built-in one, or module:name of your own.",
        role="budget",
        shapes_policy=True,
    )
    steps: Whole | None = setting(
        None,
        "Environment steps per seed, rounded down to whole updates; 1,000,000 without a preset.",
        role="budget",
    )
    seeds: Annotated[Whole, Ge(1), Le(MAX_SEEDS)] = setting(
        1, "How many seeds to train.", role="incidental"
    )
    seed: Annotated[Whole, Ge(0), Le(2**31 - 1)] = setting(0, "The first seed.", role="incidental")
    preset: Literal["paper"] | None = setting(
        None, "The paper's budgets, time limits, activations and environments.", role="budget"
    )
    defaults: Release | None = setting(
        None,
        "The release whose defaults to use: 0.3, which depend on the spaces, but 0.2 under the "
        "paper preset.",
        role="budget",
        was="0.2",
    )
    init: Text | None = setting(
        None, "A run folder, a policy file or a Policy whose weights this run starts from.", role="budget"
    )
    backend: Backend = setting(
        "auto", "auto uses the native kernels wherever they load.", role="incidental"
    )


@dataclass(frozen=True, kw_only=True)
class _Environment:
    """The environment"""

    env_args: Table = setting({}, "Arguments of the environment's constructor.")
    env_params: Table = setting({}, "Fields to replace in a gymnax environment's parameters.")
    env_processes: Count = setting(1, "Processes that step the copies of a gymnasium: environment.")
    time_limits: Literal["bootstrap", "terminal"] | None = setting(
        None,
        "Whether the value after a time limit counts: bootstrap, but terminal where the limit is "
        "the task's own end, and under the paper preset.",
    )
    action_mask: Switch = setting(
        False, "Take only the actions that the environment's mask allows.", shapes_policy=True
    )
    scale_actions: Switch | None = setting(
        None,
        "Learn continuous actions in [-1, 1], and stretch them onto their bounds. On, except under "
        "the paper preset.",
        was=False,
        shapes_policy=True,
    )
    one_hot_parts: Switch | None = setting(
        None,
        "Give networks the discrete parts of dict and tuple observations one-hot. On, except for a "
        "network of your own.",
        was=False,
        shapes_policy=True,
    )
    normalize_observations: Switch | None = setting(
        None,
        "Standardise observations by their running mean and variance.",
        shapes_policy=True,
    )
    keep_sparse: Switch | None = setting(
        None,
        "When standardising, leave alone the features that are always 0 or 1, and move the "
        "statistics only between rollouts.",
        was=False,
        shapes_policy=True,
        needs=("normalize_observations", True),
    )
    normalize_rewards: Switch = setting(
        False,
        "Divide rewards by the running deviation of the discounted return.",
        shapes_policy=True,
    )


@dataclass(frozen=True, kw_only=True)
class _Ppo:
    """PPO"""

    clip: Positive = setting(
        0.2, "c: the clip range of the policy ratio, before φ scales it.", role="rate"
    )
    value_clip: Switch | None = setting(
        None,
        "Also clip each update's change of a value to c, which makes large values slow to learn. "
        "Off, except under the paper preset.",
        was=True,
    )
    scale_values: Switch | None = setting(
        None,
        "Let the critic learn in units of the largest discounted return, or for pqn the largest "
        "reward. Values are still reported in the reward's units. On, except with value_clip, "
        "normalize_rewards or the paper preset.",
        was=False,
        shapes_policy=True,
    )
    learning_rate: NonNegative | None = setting(
        None, "The optimiser's first step size.", role="rate", was=0.005
    )
    anneal_learning_rate: Switch = setting(
        True, "Lower the learning rate linearly to 0 over the budget, once per update."
    )
    gamma: Share = setting(0.99, "γ: the discount.", role="rate")
    gae_lambda: Share = setting(
        0.95, "λ of generalised advantage estimation, or of Q(λ).", role="rate"
    )
    value_lambda: Share | None = setting(
        None, "If set, λ of the critic's targets, while gae_lambda is the policy's.", role="rate"
    )
    recompute_advantages: Switch = setting(
        False, "Estimate the advantages again before each epoch, with the critic as it is then."
    )
    initial_std: Positive = setting(
        1.0, "The standard deviation that continuous actions start with.", role="rate"
    )
    entropy_weight: NonNegative = setting(0.01, "The weight of the entropy bonus.", role="rate")
    final_entropy_weight: NonNegative | None = setting(
        None, "If set, the entropy weight moves linearly to this over the budget.", role="rate"
    )
    value_weight: NonNegative = setting(0.5, "The weight of the value loss.", role="rate")
    target_kl: Positive | None = setting(
        None,
        "If set, an update ends at the first minibatch whose KL estimate is past 1.5 times this.",
        role="rate",
    )
    max_grad_norm: Positive = setting(
        0.5, "One bound on the gradient norm of actor and critic together.", role="rate"
    )
    adam_eps: Positive = setting(1e-5, "Adam's ε.", role="rate", needs=("optimizer", None))
    optimizer: Text | None = setting(
        None, "module:name of a function from a learning rate to an optax optimiser; else Adam."
    )
    num_envs: Count = setting(64, "Copies of the environment per seed.")
    rollout_steps: Count = setting(128, "Steps of each copy per update.")
    epochs: Count = setting(4, "Passes over each rollout.")
    minibatches: Count = setting(8, "Minibatches per pass; must divide the steps per update.")


@dataclass(frozen=True, kw_only=True)
class _Pqn:
    """PQN"""

    final_epsilon: Share = setting(
        0.005, "The chance of a random action, once ε has fallen.", role="rate", needs=_PQN
    )
    epsilon_span: Share = setting(
        0.9, "The share of the budget over which ε falls from 1.", role="rate", needs=_PQN
    )
    epsilon_decay: Literal["linear", "geometric"] = setting(
        "linear",
        "How ε falls. For pqn it is geometric: by equal factors.",
        was="linear",
        needs=_PQN,
    )
    double_q: Switch = setting(
        False, "Back each head up at the action that the next head prefers.", needs=_PQN
    )
    thompson: Switch = setting(
        False, "In training, each copy follows one head, and not their mean.", needs=_PQN
    )


@dataclass(frozen=True, kw_only=True)
class _Networks:
    """Networks"""

    hidden: tuple[Width, ...] = setting(
        (64, 64), "Widths of the hidden layers, in actor and critic.", shapes_policy=True
    )
    activation: Activation | None = setting(
        None,
        "What follows each hidden layer. Laplace has leaky_relu under the paper preset or with "
        "optimism.",
        shapes_policy=True,
    )
    layer_norm: Switch = setting(
        False, "LayerNorm before each activation of the built-in networks.", shapes_policy=True
    )
    network: Text | None = setting(
        None,
        "cnn for images, or module:name of a function from a number of outputs to a flax module.",
        shapes_policy=True,
    )
    memory: Literal["gru"] | None = setting(
        None, "A recurrent state, which actor and critics share.", shapes_policy=True
    )
    memory_size: Width = setting(
        64, "Units of the recurrent state.", shapes_policy=True, needs=("memory", "gru")
    )


@dataclass(frozen=True, kw_only=True)
class _Uncertainty:
    """Critic and φ"""

    critic: Text | None = setting(
        None, "point, ensemble, laplace or module:name; else the agent's own.", shapes_policy=True
    )
    schedule: Text | None = setting(
        None, "φ: constant, sigmoid or module:name; else the agent's own."
    )
    phi_low: Positive = setting(0.5, "φ at great uncertainty.", role="rate", needs=_SIGMOID)
    phi_high: Positive = setting(
        2.0, "The bound that φ nears at no uncertainty.", role="rate", needs=_SIGMOID
    )
    phi_slope: NonNegative = setting(15.0, "How steeply φ falls.", role="rate", needs=_SIGMOID)
    phi_midpoint: Number = setting(
        0.3, "The uncertainty at which φ is half-way.", role="rate", needs=_SIGMOID
    )
    ensemble_size: Members = setting(
        5, "Value networks in the ensemble.", shapes_policy=True, needs=_ENSEMBLE
    )
    prior_scale: NonNegative = setting(
        1.0,
        "β: the weight of each member's frozen prior network.",
        role="rate",
        shapes_policy=True,
        needs=_ENSEMBLE,
    )
    laplace_draws: Members = setting(
        5, "Posterior samples of the Laplace critic.", shapes_policy=True, needs=_LAPLACE
    )
    laplace_prior_scale: Positive = setting(
        2.0, "Λ: the scale of the prior over weights.", role="rate", needs=_LAPLACE
    )
    laplace_alpha: Share = setting(
        0.01, "α: how quickly the precision forgets.", role="rate", needs=_LAPLACE
    )
    laplace_sigma: Positive = setting(
        0.1,
        "σ: the likelihood's scale, relative to the mean squared value.",
        role="rate",
        needs=_LAPLACE,
    )
    laplace_fixed_sigma: Switch = setting(
        False, "Use σ as it is, not times the mean squared value.", needs=_LAPLACE
    )
    laplace_redraw: Switch | None = setting(
        None,
        "Draw new posterior noise for each rollout, not once per run. Off, except with optimism.",
        needs=_LAPLACE,
    )


@dataclass(frozen=True, kw_only=True)
class _Optimism:
    """Optimism"""

    optimism: NonNegative | None = setting(
        None,
        "κ: scouts play κ / (κ + 150) of the copies while returns rise, κ / (κ + 30) while they "
        "are stuck, and κ / (κ + 10/3) while they show nothing. 10 for the optimistic agent; the "
        "others have no scouts unless it is set.",
        role="rate",
    )
    optimism_gate: Literal["auto", "open"] = setting(
        "auto", "open counts returns as stuck even while they rise."
    )
    optimism_until: Share = setting(
        0.75, "The share of the budget after which no scout begins an episode.", role="rate"
    )
    optimism_patience: Positive = setting(
        20.0, "The fewest updates without progress after which returns count as stuck.", role="rate"
    )
    optimism_entropy: NonNegative = setting(
        0.05, "What is added to the scouts' entropy weight of 0.05.", role="rate"
    )


@dataclass(frozen=True, kw_only=True)
class _Additions:
    """Additions of your own"""

    extra_loss: Text | None = setting(
        None, "module:name of an ExtraLoss or a function, whose result is added to PPO's loss."
    )
    intrinsic_reward: Text | None = setting(
        None,
        "module:name of an IntrinsicReward or a function, whose result is added to the rewards "
        "that are learned from.",
    )
    curriculum: Text | None = setting(
        None,
        "module:name of a function from the share of the budget that is spent to the "
        "environment's parameters or attributes.",
    )


@dataclass(frozen=True, kw_only=True)
class _Watching:
    """Watching and saving"""

    log_info: tuple[Text, ...] = setting(
        (), "Scalars in the environment's info, whose means are logged as info/NAME."
    )
    eval_every: Annotated[Whole, Ge(0)] = setting(
        0,
        "Evaluate every this many updates, and keep each seed's best policy. 0 never does.",
        role="incidental",
    )
    eval_episodes: Count = setting(
        64, "Episodes per seed in each such evaluation.", role="incidental"
    )
    checkpoint_seconds: NonNegative = setting(
        10.0, "Seconds of training between checkpoints.", role="incidental"
    )
    chunk_updates: Count | None = setting(
        None, "Updates between reports; else about a second's worth.", role="incidental"
    )
    workers: Count | None = setting(
        None, "Cores to train on, on a CPU; else all.", role="incidental"
    )
    tensorboard: Switch = setting(
        False, "Write TensorBoard events into the run folder.", role="incidental"
    )


# Dataclasses gather fields from the last base to the first.
@dataclass(frozen=True, kw_only=True)
class Config(
    _Watching, _Additions, _Optimism, _Uncertainty, _Networks, _Pqn, _Ppo, _Environment, _Run
):
    """The settings of a run, as `Result.config` and `Policy.config` hold them.

    Each field is a keyword of `train`, a key of a TOML file and a flag. Its `metadata["help"]` says
    what it means. A run's Config has been checked, and filled in from the agent, the preset and the
    spaces.
    """

    @property
    def batch_size(self) -> int:
        """Environment steps per update and seed."""
        return self.num_envs * self.rollout_steps

    @property
    def updates(self) -> int:
        """Updates per seed; known once `steps` is."""
        return (self.steps or 0) // self.batch_size

    @property
    def seed_ids(self) -> range:
        """The seeds that the run trains."""
        return range(self.seed, self.seed + self.seeds)


class FilledConfig(Config):
    """The type of a Config that is filled in. Only type checkers use it: the object is a Config."""

    steps: int
    defaults: Literal["0.2", "0.3"]
    time_limits: Literal["bootstrap", "terminal"]
    scale_actions: bool
    one_hot_parts: bool
    normalize_observations: bool
    keep_sparse: bool
    value_clip: bool
    scale_values: bool
    learning_rate: float
    activation: Activation
    critic: str
    schedule: str
    laplace_redraw: bool


SECTIONS = tuple(reversed(Config.__bases__))
SETTINGS = {field.name: field for field in dataclasses.fields(Config)}
OF_PQN = tuple(name for name, field in SETTINGS.items() if field.metadata["needs"] == _PQN)
RATES = tuple(name for name, field in SETTINGS.items() if field.metadata["role"] == "rate")
INCIDENTAL = frozenset(n for n, field in SETTINGS.items() if field.metadata["role"] == "incidental")


def env_options(config: FilledConfig) -> EnvOptions:
    """What the environment layer needs to know of a run."""
    return EnvOptions(
        args=config.env_args,
        params=config.env_params,
        num_envs=config.num_envs,
        action_mask=config.action_mask,
        instances=config.num_envs * config.seeds,
        processes=config.env_processes,
        log_info=config.log_info,
        keep_bytes=config.network == "cnn" and not config.normalize_observations,
        one_hot_parts=config.one_hot_parts,
        scale_actions=config.scale_actions,
    )
