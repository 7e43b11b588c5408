"""The answer in one line: what the log shows, or which pairs to collect so that it would."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ebo_tabular.logged.evaluation import Estimate, PolicyValue

_MOST_PAIRS = 10
_PAIRS_IN_THE_LINE = 3
_NEGLIGIBLE = 0.05


class Uncertainty(NamedTuple):
    """These are the sources of a comparison's uncertainty."""

    by_pair: NDArray  # [S, A]: more is a better reason to collect rows of the pair
    obstacle: str = ""  # to any clear answer
    ranges: tuple[str, str] | None = None  # of the states and the actions to collect


class Verdict(NamedTuple):
    verdict: str
    to_collect: tuple[tuple[str, str], ...] = ()


def on_policy(policy: PolicyValue, actions: tuple[str, ...], uncertainty: Uncertainty) -> Verdict:
    gain = policy.from_start.gain
    baseline = "the logging policy" if policy.baseline == "logging" else "the baseline"
    if gain.lower == gain.upper == 0:
        return Verdict(f"The policy is worth the same as {baseline}.")
    if uncertainty.obstacle or gain.lower <= 0 <= gain.upper:
        text = f"The log cannot tell whether the policy beats {baseline}{uncertainty.obstacle}."
        ranges, by_pair = uncertainty.ranges, uncertainty.by_pair
        if ranges is None:
            return _with_pairs(text, policy.states, actions, by_pair)
        pairs = (
            _with_pairs(text, policy.states, actions, by_pair).to_collect if by_pair.size else ()
        )
        return Verdict(f"{text} Collect rows of {ranges[1]} at {ranges[0]}.", pairs or (ranges,))
    relation = "beats" if gain.lower > 0 else "is worse than"
    return Verdict(f"The policy {relation} {baseline}, by {_size(gain)}.")


def on_actions(
    states: tuple[str, ...],
    actions: tuple[str, ...],
    visits: NDArray,
    std: NDArray,
    probability_best: NDArray,
    unsure: NDArray[np.bool_],
    level: float,
) -> Verdict:
    if not unsure.any():
        return Verdict(
            f"The log tells the best action in every state, with {100 * level:g}% or more."
        )
    text = f"The log cannot tell the best action in {unsure.sum():,} of {len(states):,} states."
    # The least known contenders, in the states that are met most often.
    often = unsure * (visits.sum(axis=1) + 1)
    return _with_pairs(
        text, states, actions, often[:, None] * probability_best * np.nan_to_num(std)
    )


def on_rankings(states: tuple[str, ...], mean: NDArray, probability_best: NDArray) -> str | None:
    """Say why, if the highest mean and the highest probability belong to different actions."""
    likeliest = probability_best == probability_best.max(axis=1, keepdims=True)
    highest = mean == np.nanmax(mean, axis=1, keepdims=True)
    differing = np.flatnonzero(~(likeliest & highest).any(axis=1))
    if not len(differing):
        return None
    named = "; ".join(states[state] for state in differing[:_PAIRS_IN_THE_LINE])
    return (
        f"In {len(differing):,} of {len(states):,} states, such as {named}, the action with the "
        "highest mean is not the likeliest to be best. A wide interval gives an action a chance to "
        "be best without raising its mean, and only a table's mean takes the logger's preference "
        "as evidence. Act on the mean, and explore by the probability."
    )


def _with_pairs(
    text: str, states: tuple[str, ...], actions: tuple[str, ...], uncertainty: NDArray
) -> Verdict:
    least = uncertainty.max() * _NEGLIGIBLE
    order = np.argsort(-uncertainty, axis=None, kind="stable")[:_MOST_PAIRS]
    indices = zip(*np.unravel_index(order, uncertainty.shape), strict=True)
    pairs = tuple((states[s], actions[a]) for s, a in indices if uncertainty[s, a] > least)
    named = "; ".join(f"action {a} in state {s}" for s, a in pairs[:_PAIRS_IN_THE_LINE])
    return Verdict(f"{text} Collect rows of {named}." if pairs else text, pairs)


def _size(gain: Estimate) -> str:
    low, high = sorted((abs(gain.lower), abs(gain.upper)))
    if np.isinf(high):
        return f"at least {float(f'{low:.3g}'):,.12g}"
    digits = int(np.clip(2 + np.log10(high / (high - low or high)), 3, 8))
    return " to ".join(f"{float(f'{end:.{digits}g}'):,.12g}" for end in (low, high))
