"""The convolutional encoder chooses its architecture by the image's size."""

import functools
import itertools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.core.noise import normal_like
from ecppo.core.spaces import Spaces
from ecppo.errors import UsageError
from ecppo.kernels.backend import default_platform
from ecppo.networks.layer_norm import normalised, with_norm

MAX_SIDE = 1024
# Larger images are averaged down to this, or the dense layer would dwarf all the rest.
_LARGEST_SIDE = 128
_CACHED_ACTIVATIONS = 2**17


class _Convolution(NamedTuple):
    channels: int
    size: int
    stride: int


# By the image's shorter side: the layers, and the units of the dense layer after them.
_ARCHITECTURES = (
    # Mnih et al. (2015), for Atari's frames.
    (48, (_Convolution(32, 8, 4), _Convolution(64, 4, 2), _Convolution(64, 3, 1)), 512),
    (16, (_Convolution(16, 4, 2), _Convolution(32, 4, 2)), 256),
    # Young and Tian (2019), for MinAtar's grids.
    (3, (_Convolution(16, 3, 1),), 128),
)


@dataclass(frozen=True)
class Convolutional:
    """This encodes an observation's largest image. Its other parts are appended as they are."""

    spaces: Spaces
    layer_norm: bool = False
    """LayerNorm runs over each pixel's channels, and over the dense layer's units."""

    def __post_init__(self) -> None:
        image, _ = self._shapes
        if image is None or not 3 <= min(image[:2]) <= max(image[:2]) <= MAX_SIDE:
            raise UsageError(
                f"network cnn needs an image with sides from 3 to {MAX_SIDE:,}, but an observation "
                f"is laid out as {self.spaces.shapes}; leave out network."
            )

    @property
    def outputs(self) -> int:
        return self._architecture()[1] + self._shapes[1]

    @property
    def activations(self) -> int:
        """Count the convolutions' outputs for one observation."""
        return sum(kernel[-1] * positions for kernel, positions in self._kernels())

    @property
    def windows(self) -> np.ndarray:
        """Return each convolution's size and stride."""
        return np.array([(layer.size, layer.stride) for layer in self._architecture()[0]], np.int32)

    def init(self, key: jax.Array) -> list[dict[str, jax.Array]]:
        """Use He's initialisation, which has the scale of the perceptron's orthogonal one."""
        shapes = [jax.ShapeDtypeStruct(kernel, jnp.float32) for kernel, _ in self._kernels()]
        layers = [
            {
                "kernel": noise * math.sqrt(2 / math.prod(noise.shape[:-1])),
                "bias": jnp.zeros(noise.shape[-1], jnp.float32),
            }
            for noise in normal_like(key, shapes)
        ]
        return list(map(with_norm, layers)) if self.layer_norm else layers

    def apply(self, params: list[dict[str, jax.Array]], observations: jax.Array) -> jax.Array:
        """Encode flat observations [B, features] as [B, outputs], scaling bytes to [0, 1]."""
        images, others = self.split(observations)
        strides = [layer.stride for layer in self._architecture()[0]]

        def convolve_all(hidden: jax.Array) -> jax.Array:
            for layer, stride in zip(params, strides, strict=False):
                kernel = layer["kernel"] / (255 if hidden.dtype == jnp.uint8 else 1)
                sums = _convolve(hidden, kernel, stride) + layer["bias"]
                hidden = jax.nn.relu(normalised(layer, sums))
            return hidden.reshape(len(hidden), -1)

        fitting = max(_CACHED_ACTIVATIONS // self.activations, 1)
        block = math.gcd(len(images), 2 ** fitting.bit_length())
        if block < len(images) and default_platform() == "cpu":
            # A block's patches stay in the cache. The backward pass cuts them again.
            rematerialised = jax.checkpoint(
                convolve_all, policy=jax.checkpoint_policies.dots_saveable, prevent_cse=False
            )
            hidden = jax.lax.map(rematerialised, images.reshape(-1, block, *images.shape[1:]))
        else:
            hidden = convolve_all(images)
        hidden = hidden.reshape(len(images), -1) @ params[-1]["kernel"] + params[-1]["bias"]
        hidden = jax.nn.relu(normalised(params[-1], hidden))
        return jnp.concatenate([hidden, jnp.float32(others)], axis=1)

    def split(self, observations: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Split flat observations into downsampled images and other features."""
        images, others = jax.vmap(self.parts)(observations)
        return jax.vmap(_downsample)(images), others

    def parts(self, features: jax.Array) -> tuple[Any, jax.Array]:
        """Split one observation into its image [H, W, C], or None, and its other features."""
        parts = jax.tree.leaves(self.spaces.unflatten(features))
        images = [number for number, part in enumerate(parts) if part.ndim > 1]
        if not images:
            return None, features
        image = _channels_last(parts.pop(max(images, key=lambda number: parts[number].size)))
        others = jnp.concatenate([features[:0], *(part.ravel() for part in parts)])
        return image, others

    @functools.cached_property
    def _shapes(self) -> tuple[Any, int]:
        features = jax.ShapeDtypeStruct((self.spaces.features,), jnp.float32)
        image, others = jax.eval_shape(self.parts, features)
        return None if image is None else jax.eval_shape(_downsample, image).shape, others.size

    def _architecture(self) -> tuple[tuple[_Convolution, ...], int]:
        side = min(self._shapes[0][:2])
        return next((layers, units) for least, layers, units in _ARCHITECTURES if side >= least)

    def _kernels(self) -> list[tuple[tuple[int, ...], int]]:
        """Return each layer's kernel shape, and the number of positions at which it is applied."""
        (height, width, channels), (layers, units) = self._shapes[0], self._architecture()
        kernels: list[tuple[tuple[int, ...], int]] = []
        for outputs, size, stride in layers:
            height, width = ((side - size) // stride + 1 for side in (height, width))
            kernels.append(((size, size, channels, outputs), height * width))
            channels = outputs
        return [*kernels, ((height * width * channels, units), 0)]


def _channels_last(image: jax.Array) -> jax.Array:
    if image.ndim == 2:
        return image[..., None]
    if image.ndim > 3:  # A stack of colour frames.
        frames = image.reshape(-1, *image.shape[-3:])
        return jnp.concatenate([_channels_last(frame) for frame in frames], axis=-1)
    first, middle, last = image.shape
    channels_lead = first < min(middle, last) and (middle == last or first <= 4)
    return jnp.moveaxis(image, 0, -1) if channels_lead else image


def shrinking_factor(shape: tuple[int, ...]) -> int:
    """Return the side of the squares that an image [height, width, channels] is averaged over."""
    return min(-(-max(shape[:2]) // _LARGEST_SIDE), max(min(shape[:2]) // 3, 1))


def _downsample(image: jax.Array) -> jax.Array:
    if (factor := shrinking_factor(image.shape)) == 1:
        return image
    height, width = (side // factor for side in image.shape[:2])
    blocks = image[: height * factor, : width * factor].reshape(height, factor, width, factor, -1)
    return blocks.mean(axis=(1, 3)).astype(image.dtype)


def _convolve(images: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """Convolve as one product with the patches, since XLA's CPU gradient is far slower.

    Squares of the stride's size become single pixels first, so that few slices make the patches.
    """
    size, _, channels, outputs = kernel.shape
    span, count = size // stride, len(images)
    height, width = ((side - size) // stride + 1 for side in images.shape[1:3])
    rows, columns = height + span - 1, width + span - 1
    squares = images[:, : rows * stride, : columns * stride]
    squares = squares.reshape(count, rows, stride, columns, stride * channels).swapaxes(2, 3)
    squares = squares.reshape(count, rows, columns, -1)
    shifts = itertools.product(range(span), repeat=2)
    patches = jnp.concatenate([squares[:, i : i + height, j : j + width] for i, j in shifts], -1)
    matrix = kernel.reshape(span, stride, span, -1).swapaxes(1, 2).reshape(-1, outputs)
    products = jnp.float32(patches).reshape(-1, len(matrix)) @ matrix
    return products.reshape(count, height, width, outputs)
