"""A policy as plain arrays, from which ONNX is written or another agent starts."""

from typing import Any, NamedTuple

import numpy as np

from ecppo.core.logged_box import LoggedBox

Layer = dict[str, np.ndarray]
Stack = list[Layer]
"""A stack holds the layers of perceptrons, as `Perceptron.init` makes them."""


class Encoder(NamedTuple):
    """This is a `Convolutional` as plain arrays."""

    pixels: np.ndarray
    """These are the indices of the image's features, [height, width, channels]."""
    others: np.ndarray
    shrinking: int
    reads_bytes: bool
    strides: list[int]
    layers: list[Layer]


class Clone(NamedTuple):
    """This imitates the policy that wrote a log."""

    observation_moments: Any
    actor: Stack
    """Its one member gives logits, or the means of actions in [-1, 1]."""
    actions: Any
    """This is the distribution that says what those outputs stand for."""
    deviations: np.ndarray | None
    """These are the typical deviations of continuous actions from those means."""


class Band(NamedTuple):
    """A squashed actor's ±1 stand for the logger's mean ± `reach` deviations, within the bounds.

    Each end has gone the share `released` of the way from there to its bound.
    """

    logger: Stack
    """Its two members give the means and the logarithms of the deviations."""
    box: LoggedBox
    """The deviations shrink with its evidence."""
    reach: float
    least_deviation: float
    released: float


TIE = 1e-6
"""Actions whose logits lie so near the largest count as the likeliest."""


class Support(NamedTuple):
    """The action has the highest lower bound on its gain over the logger's likeliest action."""

    logger: Stack
    box: LoggedBox
    least_log_ratio: float
    """An action whose logit lies further below the largest is not taken."""
    pessimism: float
    released: float
    """That limit shrinks with the box's evidence, down to this share."""


class PlainPolicy(NamedTuple):
    """A policy is clip((features - shift) · scale, ±limit), any torso, then perceptrons."""

    shift: np.ndarray
    scale: np.ndarray
    limit: np.ndarray
    encoder: Encoder | None
    gru: Layer | None
    activation: str
    actor: Stack | None
    """This is None if the heads are Q-values, whose mean chooses the action."""
    heads: list[Stack]
    """Each head sums its member's outputs over these stacks, which are empty unless needed."""
    draws: list[Stack]
    """The draws are summed likewise. The list is empty if they are the heads."""
    with_value: bool
    is_squashed: bool = False
    """If true, tanh follows the actor, and the heads read the features and then that action."""
    near_logger: Band | Support | None = None
