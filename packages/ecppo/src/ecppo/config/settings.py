"""Every setting of a run, with the paper's values as defaults."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any, Literal

from ecppo.kernels.backend import Backend
from ecppo.kernels.mlp import Activation


@dataclass(frozen=True, kw_only=True)
class Config:
    """The settings of a run. A None is filled in from the agent and the preset."""

    env: str
    """A gymnax name, gymnasium:ID, or module:factory."""
    agent: Literal["ppo", "ensemble", "laplace"] = "ensemble"
    """A critic with a clip schedule."""
    steps: int | None = None
    """Environment steps per seed, rounded down to whole updates. 1,000,000 without a preset."""
    seeds: int = 1
    """How many seeds to train."""
    seed: int = 0
    """The first seed."""
    preset: Literal["paper"] | None = None
    """The paper's budgets, time limits, activations and environment settings."""
    backend: Backend = "auto"
    """auto uses the native kernels wherever they load."""

    clip: float = 0.2
    """c: the clip range of the policy ratio before scaling, and of the value."""
    learning_rate: float = 0.005
    """Adam's step size."""
    anneal_learning_rate: bool = True
    """Lower the learning rate linearly to 0, once per update."""
    gamma: float = 0.99
    """The discount."""
    gae_lambda: float = 0.95
    """λ of generalised advantage estimation."""
    entropy_weight: float = 0.01
    """The weight of the entropy bonus."""
    value_weight: float = 0.5
    """The weight of the value loss."""
    max_grad_norm: float = 0.5
    """One bound on the gradient norm of actor and critic together."""
    adam_eps: float = 1e-5
    """Adam's ε."""
    num_envs: int = 64
    """Parallel environments per seed."""
    rollout_steps: int = 128
    """Steps of each environment per update."""
    epochs: int = 4
    """Passes over each rollout."""
    minibatches: int = 8
    """Minibatches per pass."""
    hidden: tuple[int, ...] = (64, 64)
    """Widths of the hidden layers, in actor and critic."""
    activation: Activation | None = None
    """relu, but leaky_relu for Laplace under the paper preset."""

    critic: str | None = None
    """point, ensemble, laplace or module:name. The agent's own by default."""
    schedule: str | None = None
    """φ: constant, sigmoid or module:name. The agent's own by default."""
    phi_low: float = 0.5
    """φ at great uncertainty."""
    phi_high: float = 2.0
    """The bound that φ nears at no uncertainty."""
    phi_slope: float = 15.0
    """How steeply φ falls."""
    phi_midpoint: float = 0.3
    """The uncertainty at which φ is half-way."""
    ensemble_size: int = 5
    """Value networks in the ensemble."""
    prior_scale: float = 1.0
    """β: the weight of each member's frozen prior network."""
    laplace_draws: int = 5
    """Posterior samples of the Laplace critic."""
    laplace_prior_scale: float = 2.0
    """Λ: the scale of the prior over weights."""
    laplace_alpha: float = 0.01
    """α: how quickly the precision forgets."""
    laplace_sigma: float = 0.1
    """σ: the likelihood's scale, relative to the mean squared value."""
    laplace_fixed_sigma: bool = False
    """Use σ as it is, not times the mean squared value."""
    laplace_redraw: bool = False
    """Draw new posterior noise for each rollout, not once per run."""

    time_limits: Literal["bootstrap", "terminal"] | None = None
    """bootstrap, but terminal where the limit is the task's end, and under the paper preset."""
    normalize_observations: bool = False
    """Standardise observations by their running mean and variance."""
    normalize_rewards: bool = False
    """Divide rewards by the running deviation of the discounted return."""
    env_args: dict[str, Any] = field(default_factory=dict)
    """Arguments of the environment's constructor."""
    env_params: dict[str, Any] = field(default_factory=dict)
    """Fields to replace in a gymnax environment's parameters."""
    network: str | None = None
    """module:name of a function from a number of outputs to a flax module."""
    optimizer: str | None = None
    """module:name of a function from a learning rate to an optax optimiser."""

    eval_every: int = 0
    """Evaluate every this many updates. 0 never does."""
    eval_episodes: int = 64
    """Episodes per seed in each such evaluation."""
    checkpoint_seconds: float = 10.0
    """Seconds of training between checkpoints."""
    chunk_updates: int | None = None
    """Updates between reports, by default about a second's worth. Never changes a result."""
    workers: int | None = None
    """Seeds in training at once on a CPU, by default one per core. Never changes a result."""
    tensorboard: bool = False
    """Write TensorBoard events into the run folder."""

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
        return range(self.seed, self.seed + self.seeds)


SETTINGS = {setting.name: setting for setting in dataclasses.fields(Config)}

# Arguments of the compiled program: runs that differ only in these share one compilation.
RATES = tuple(
    name
    for name, setting in SETTINGS.items()
    if setting.type is float and name != "checkpoint_seconds"
)
