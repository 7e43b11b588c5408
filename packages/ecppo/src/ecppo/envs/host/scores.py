"""Says when a host environment's returns are not its task's own scores."""

import warnings
from typing import Any

from ecppo.envs.origin import all_layers

_CLIPPED, _ONE_LIFE = "sums of clipped rewards", "those of single lives"
# By class name, which Gymnasium's single and vector wrappers and Stable-Baselines3's all have.
_WRAPPERS = {
    "ClipReward": _CLIPPED,
    "ClipRewardEnv": _CLIPPED,
    "NormalizeReward": "sums of normalised rewards",
    "EpisodicLifeEnv": _ONE_LIFE,
}
_LOG_THEM = "For the scores, put RecordEpisodeStatistics inside that, and set log_info to episode.r"


def warn_unless_scores(env: Any) -> None:
    """Warn of wrappers in this process that change an environment's or a vector's returns."""
    for layer in all_layers(env):
        name = type(layer).__name__
        if getattr(layer, "update_running_mean", False):  # Training refuses it.
            continue
        if name in _WRAPPERS:
            warn_of_other_returns(_WRAPPERS[name], f"of {name}", _LOG_THEM)
        elif name == "AtariPreprocessing" and layer.terminal_on_life_loss:
            warn_of_other_returns(_ONE_LIFE, "of terminal_on_life_loss", "Turn it off for games")
        elif name == "AtariVectorEnv":
            _check_ale_vector(layer)


def warn_of_other_returns(what: str, cause: str, remedy: str) -> None:
    warnings.warn(
        f"Returns, evaluations and the choice of the best policy are {what}, and not the task's "
        f"own scores, because {cause}. {remedy}.",
        stacklevel=1,
    )


def _check_ale_vector(vector: Any) -> None:
    """Warn of an ALE vector's settings, which only the spec from `make_vec` shows."""
    settings = vector.spec.kwargs if vector.spec else {}
    remedy = "envpool:GAME-v5 with reward_clip and episodic_life reports whole games' scores"
    if settings.get("reward_clipping", True):
        warn_of_other_returns(_CLIPPED, "ALE's vector clips unless reward_clipping=False", remedy)
    if settings.get("episodic_life") or settings.get("life_loss_info"):
        warn_of_other_returns(_ONE_LIFE, "ALE's vector ends an episode at each lost life", remedy)
