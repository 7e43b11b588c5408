"""ONNX is written from a policy's plain arrays."""

from typing import NamedTuple

import numpy as np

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
