"""Checks that concern several settings, and the limits on a new run."""

import numpy as np

from ecppo.config.declaration import bounds
from ecppo.config.settings import OF_PQN, RATES, SETTINGS, Config
from ecppo.errors import UsageError, suggest

MAX_BATCH_SIZE = 2**24
MAX_METRIC_ROWS = 20_000_000
MAX_OPTIMISER_STEPS = 2**20
MAX_LAYERS = 100

OF_A_POLICY_LOSS = (
    *("clip", "entropy_weight", "final_entropy_weight", "value_weight", "target_kl"),
    *("optimism", "extra_loss", "value_lambda", "recompute_advantages", "initial_std"),
)

_BUILT_IN = {
    "critic": ("point", "ensemble", "laplace"),
    "schedule": ("constant", "sigmoid"),
    "network": ("cnn",),
    "optimizer": (),
    "extra_loss": (),
    "intrinsic_reward": (),
    "curriculum": (),
}


def check_sizes(config: Config) -> None:
    batch = f"num_envs × rollout_steps = {config.batch_size:,}"
    if config.batch_size > MAX_BATCH_SIZE:
        raise UsageError(f"{batch} is past the limit of {MAX_BATCH_SIZE:,}; lower either.")
    if config.batch_size % config.minibatches:
        raise UsageError(f"minibatches must divide {batch}, and {config.minibatches} does not.")
    if config.updates < 1:
        raise UsageError(f"steps must be at least one update, {batch}, not {config.steps:,}.")
    if config.updates * config.seeds > MAX_METRIC_ROWS:
        raise UsageError(
            f"steps and seeds make {config.updates * config.seeds:,} rows of metrics, past the "
            f"limit of {MAX_METRIC_ROWS:,}; lower either, or raise num_envs."
        )
    if config.memory is not None and config.num_envs % config.minibatches:
        raise UsageError(
            f"with memory a minibatch holds whole sequences, so minibatches must divide num_envs = "
            f"{config.num_envs}, and {config.minibatches} does not."
        )


def check_combinations(config: Config) -> None:
    if config.phi_high < config.phi_low:
        raise UsageError(
            f"phi_high ({config.phi_high}) must not be below phi_low ({config.phi_low}): "
            "φ falls as uncertainty grows."
        )
    if config.scale_values and config.normalize_rewards:
        raise UsageError(
            "scale_values and normalize_rewards both rescale rewards; turn off either."
        )
    if len(set(config.log_info)) < len(config.log_info):
        raise UsageError(f"log_info has a name twice, in {list(config.log_info)}; keep one.")
    for name, known in _BUILT_IN.items():
        value = getattr(config, name)
        if value is not None and value not in known and ":" not in value:
            remedy = suggest(value, [*known, "module:name"])
            raise UsageError(f"{name} {value!r} is unknown. {remedy}")
    if config.optimism is not None and ":" in config.agent:
        raise UsageError(f"optimism needs a built-in agent, not {config.agent}; leave out either.")
    _check_q_learning(config)
    if config.layer_norm and config.network not in (None, "cnn"):
        raise UsageError("layer_norm is for the built-in networks; put nn.LayerNorm in your own.")
    if config.memory is not None and config.network not in (None, "cnn"):
        raise UsageError("memory works with the built-in networks only; leave out either.")
    has_torso = config.network == "cnn" or config.memory is not None
    if config.recompute_advantages and has_torso:
        raise UsageError(
            "recompute_advantages works without cnn and memory only; leave out either."
        )


def check_limits(config: Config) -> None:
    for name in OF_PQN if config.agent != "pqn" else ():
        if getattr(config, name) != SETTINGS[name].default:
            raise UsageError(f"{name} needs agent pqn, not {config.agent}.")
    for name in RATES:
        value = getattr(config, name)
        if value is not None and abs(value) > float(np.finfo(np.float32).max):
            raise UsageError(f"{name} must be a finite number in float32, not {value!r}.")
        must_be_positive = value is not None and bounds(SETTINGS[name].type) == "above 0"
        if must_be_positive and value < float(np.finfo(np.float32).tiny):
            raise UsageError(
                f"{name} must be above 0, and {value!r} is 0 in float32; use 1.2e-38 or more."
            )
    if config.epochs * config.minibatches > MAX_OPTIMISER_STEPS:
        raise UsageError(
            f"epochs × minibatches = {config.epochs * config.minibatches:,} is past the limit of "
            f"{MAX_OPTIMISER_STEPS:,} optimiser steps per update; lower either."
        )
    if len(config.hidden) > MAX_LAYERS:
        raise UsageError(f"hidden has {len(config.hidden)} layers, past the limit of {MAX_LAYERS}.")


def _check_q_learning(config: Config) -> None:
    changed = [name for name, field in SETTINGS.items() if getattr(config, name) != field.default]
    if config.agent != "pqn":
        return
    unused = [name for name in changed if name in OF_A_POLICY_LOSS]
    if config.value_clip:
        unused.append("value_clip")
    if config.schedule != "constant":
        unused.append("schedule")
    if unused:
        raise UsageError(f"pqn has no use for {unused[0]}, which is PPO's; leave it out.")
    if config.critic not in ("point", "ensemble"):
        raise UsageError(f"pqn takes the critic point or ensemble, not {config.critic}.")
    for name in ("double_q", "thompson"):
        if name in changed and (config.critic != "ensemble" or config.ensemble_size < 2):
            raise UsageError(f"{name} needs several heads; set critic to ensemble.")
