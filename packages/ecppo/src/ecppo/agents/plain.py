"""A policy as plain arrays, from which ONNX is written."""

from typing import NamedTuple

import numpy as np

Layer = dict[str, np.ndarray]
Stack = list[Layer]
"""The layers of a stack of perceptrons, as `Perceptron.init` makes them."""


class Encoder(NamedTuple):
    """A `Convolutional` as plain arrays."""

    pixels: np.ndarray
    """The numbers of the features that are the image, [height, width, channels]."""
    others: np.ndarray
    shrinking: int
    reads_bytes: bool
    strides: list[int]
    layers: list[Layer]


class PlainPolicy(NamedTuple):
    """As plain arrays: clip((features - shift) · scale, ±limit), any torso, then perceptrons."""

    shift: np.ndarray
    scale: np.ndarray
    limit: np.ndarray
    encoder: Encoder | None
    gru: Layer | None
    activation: str
    actor: Stack | None
    """None if the heads value each action, and their mean chooses."""
    heads: list[Stack]
    """Each head is the sum of that member's outputs over these stacks. Empty unless needed."""
    draws: list[Stack]
    """Likewise; empty if the draws are the heads."""
    with_value: bool
