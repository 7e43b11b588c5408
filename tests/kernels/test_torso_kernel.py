"""Convolutions, LayerNorm and the GRU, on the kernel and in plain JAX, against float64 loops."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ecppo.core.distributions import Categorical
from ecppo.core.spaces import Spaces
from ecppo.kernels.backend import threads_per_call
from ecppo.kernels.rows import Batch
from ecppo.networks.convolutional import Convolutional
from ecppo.networks.perceptron import Perceptron
from ecppo.networks.torso import Torso


class Case(NamedTuple):
    image: tuple | None
    others: int = 0
    memory: int = 0
    layer_norm: bool = False
    are_bytes: bool = False
    density: float = 1.0
    steps: int = 3
    copies: int = 3
    hidden: tuple = (21,)


CASES = {
    "a sparse grid with a norm": Case((6, 5, 3), layer_norm=True, density=0.05, copies=7),
    "a memory of sparse numbers": Case(None, 37, memory=5, density=0.1, steps=9, hidden=(5, 33)),
    "one place, with all the rest": Case((3, 3, 1), 2, memory=17, layer_norm=True, copies=1),
    "bytes that the stride does not fill": Case((19, 17, 3), are_bytes=True, hidden=()),
    "three convolutions": Case((51, 48, 1), 3, layer_norm=True, density=0.004, steps=1),
    "enough sequences for helpers": Case(None, 2, memory=64, steps=2, copies=521, hidden=()),
    "enough noise to end the search": Case((15, 14, 1), layer_norm=True, copies=6, hidden=()),
}
QUICK = list(CASES)[:2]


pytestmark = pytest.mark.usefixtures("kernels_on_the_cpu")


def rectified(layer, sums):
    if "gain" in layer:
        sums = (sums - sums.mean()) / np.sqrt(sums.var() + 1e-6) * layer["gain"] + layer["shift"]
    return np.maximum(sums, 0)


def encode(layers, strides, image):
    for layer, stride in zip(layers, strides, strict=False):
        size = len(layer["kernel"])
        rows, columns = (range(0, side - size + 1, stride) for side in image.shape[:2])
        patches = [[image[y : y + size, x : x + size] for x in columns] for y in rows]
        image = np.array(
            [
                [rectified(layer, np.tensordot(p, layer["kernel"], 3) + layer["bias"]) for p in row]
                for row in patches
            ]
        )
    return rectified(layers[-1], image.ravel() @ layers[-1]["kernel"] + layers[-1]["bias"])


def remember(gru, memory, inputs):
    drive = np.split(inputs @ gru["input"] + gru["bias"], 3)
    echo = np.split(memory @ gru["recurrent"], 3)
    keep, read = (1 / (1 + np.exp(-drive[n] - echo[n])) for n in (0, 1))
    return keep * memory + (1 - keep) * np.tanh(drive[2] + read * echo[2])


def loop(case, strides, params, first_memory, observations, ends):
    """The outputs [members, T, N, outputs] of two heads on the torso, one step at a time."""
    torso, heads = params
    outputs = np.zeros((2, *ends.shape, 3))
    for copy in range(case.copies):
        memory = np.float64(first_memory[copy])
        for step in range(case.steps):
            features = np.float64(observations[step, copy])
            if case.image:
                pixels, others = np.split(features, [np.prod(case.image)])
                image = pixels.reshape(case.image) / (255 if case.are_bytes else 1)
                features = np.append(encode(torso["encoder"], strides, image), others)
            if case.memory:
                memory = remember(torso["memory"], memory, features)
                features, memory = np.append(features, memory), memory * ~ends[step, copy]
            for member in range(2):
                *hidden, last = ({n: a[member] for n, a in layer.items()} for layer in heads)
                x = features
                for layer in hidden:
                    x = rectified(layer, x @ layer["kernel"] + layer["bias"])
                outputs[member, step, copy] = x @ last["kernel"] + last["bias"]
    return outputs


def build(case):
    """Random parameters, and the outputs as a function of them: of a backend, and of the loop."""
    random = np.random.default_rng(0)
    shapes = {"image": list(case.image or [0]), "others": [case.others]}
    spaces = Spaces(shapes if case.others else shapes["image"], None, 0, Categorical(2))
    spaces = dataclasses.replace(spaces, bytes_kept=case.are_bytes)
    encoder = Convolutional(spaces, case.layer_norm) if case.image else None
    torso = Torso(spaces.features, encoder, case.memory)
    heads = Perceptron((torso.outputs, *case.hidden, 3), "relu", 1.0, case.layer_norm)

    def fill(leaf, fan_in):
        return np.float32(random.normal(size=leaf.shape) / np.sqrt(fan_in))

    key = jax.random.key(0)
    params = (
        jax.tree.map(lambda x: fill(x, x.size / x.shape[-1]), jax.eval_shape(torso.init, key)),
        jax.tree.map(
            lambda x: fill(x, x.size / x.shape[-1]), jax.eval_shape(lambda: heads.init(key, 2))
        ),
    )
    size = case.steps, case.copies, spaces.features
    observations = random.integers(1, 256, size) * (random.random(size) < case.density)
    observations = np.uint8(observations) if case.are_bytes else np.float32(observations / 128)
    observations[-1, -1] = observations[0, 0]
    ends = random.random(size[:2]) < 0.3
    memory = np.float32(random.uniform(-1, 1, (case.copies, case.memory)))

    def outputs(params, native):
        if case.memory:
            features = torso.unroll(
                params[0], memory, jnp.asarray(observations), ends, native=native
            )
        else:
            rows = jnp.asarray(observations).reshape(-1, size[2])
            features = torso.encode(params[0], rows, native=native).reshape(*size[:2], -1)
        return heads.apply(params[1], Batch.of(features, native=native))

    strides = encoder.windows[:, 1] if encoder else ()
    return params, outputs, lambda p: loop(case, strides, p, memory, observations, ends)


@pytest.mark.parametrize("native", [True, False], ids=["native", "reference"])
@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in CASES]
)
def test_outputs_and_gradients_equal_the_loops(name, native):
    params, outputs, oracle = build(CASES[name])
    exact, random = jax.tree.map(np.float64, params), np.random.default_rng(1)
    expected = oracle(exact)
    cotangents = random.normal(size=expected.shape) * (
        random.random((*expected.shape[:3], 1)) < 0.7
    )

    @jax.jit
    def both(params):
        result, pull_back = jax.vjp(lambda p: outputs(p, native), params)
        return result, pull_back(np.float32(cotangents))[0]

    actual, gradients = both(params)
    np.testing.assert_allclose(actual, expected, atol=2e-5 * abs(expected).max())
    leaves, structure = jax.tree.flatten(exact)
    for number, (path, gradient) in enumerate(jax.tree.leaves_with_path(gradients)):
        direction = random.normal(size=gradient.shape)
        moved = [*leaves[:number], leaves[number] + 1e-8 * direction, *leaves[number + 1 :]]
        slope = (
            np.sum(cotangents * (oracle(jax.tree.unflatten(structure, moved)) - expected)) / 1e-8
        )
        tolerance = 1e-4 * float(np.linalg.norm(gradient))
        assert np.sum(gradient * direction) == pytest.approx(slope, abs=tolerance), path

    if native:
        with threads_per_call(1):
            alone = jax.block_until_ready(both(params))
        jax.tree.map(np.testing.assert_array_equal, alone, (actual, gradients))


def test_a_nan_pixel_reaches_its_own_features():
    spaces = Spaces([5, 5, 1], None, 0, Categorical(2))
    torso = Torso(25, Convolutional(spaces), 0)
    images = jnp.zeros((4, 25)).at[2, 7].set(jnp.nan)
    features = torso.encode(torso.init(jax.random.key(0)), images, native=True)
    assert np.isnan(features).any(axis=1).tolist() == [False, False, True, False]
