import jax
import numpy as np
import pytest
from scipy import signal, special

from ecppo.core.distributions import Categorical
from ecppo.core.spaces import Spaces
from ecppo.networks.convolutional import Convolutional
from ecppo.networks.recurrent import Gru

KEY = jax.random.key(0)


def encoder_for(shapes):
    return Convolutional(Spaces(shapes, None, 0, Categorical(2)))


def test_the_gru_equals_a_float64_loop():
    rng, gru = np.random.default_rng(0), Gru(3, 5)
    params = jax.jit(gru.init)(KEY)
    inputs, ends = np.float32(rng.normal(size=(9, 2, 3))), rng.random((9, 2)) < 0.3
    first = np.float32(rng.normal(size=(2, 5)))
    w, u, b = (np.split(np.float64(params[n]), 3, axis=-1) for n in ("input", "recurrent", "bias"))
    memory, expected = np.float64(first), []
    for x, end in zip(inputs, ends, strict=True):
        keep, read = (special.expit(x @ w[i] + memory @ u[i] + b[i]) for i in (0, 1))
        memory = keep * memory + (1 - keep) * np.tanh(x @ w[2] + b[2] + read * (memory @ u[2]))
        expected.append(memory)
        memory = memory * ~end[:, None]
    np.testing.assert_allclose(
        jax.jit(gru.unroll)(params, first, inputs, ends), expected, atol=1e-5
    )
    np.testing.assert_allclose(jax.jit(gru.step)(params, first, inputs[0]), expected[0], atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "strides"), [((7, 5, 2), [1]), ((19, 17, 3), [2, 2]), ((3, 50, 50), [4, 2, 1])]
)
def test_the_encoder_equals_scipys_correlation_on_bytes(shape, strides):
    encoder, rng = encoder_for(list(shape)), np.random.default_rng(0)
    params = jax.tree.map(
        lambda leaf: np.float32(rng.normal(0, 0.1, leaf.shape)), jax.eval_shape(encoder.init, KEY)
    )
    image = rng.integers(0, 256, shape, np.uint8)
    hidden = (np.moveaxis(image, 0, -1) if shape[0] == 3 else image) / 255
    for layer, stride in zip(params[:-1], strides, strict=True):
        maps = [signal.correlate(hidden, k, "valid") for k in np.moveaxis(layer["kernel"], -1, 0)]
        hidden = np.maximum(np.concatenate(maps, axis=-1)[::stride, ::stride] + layer["bias"], 0)
    expected = np.maximum(hidden.ravel() @ params[-1]["kernel"] + params[-1]["bias"], 0)
    actual = jax.jit(encoder.apply)(params, image.reshape(1, -1))
    np.testing.assert_allclose(actual[0], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("shapes", "first_kernel", "outputs"),
    [
        ([4, 84, 84], (8, 8, 4, 32), 512),
        ([210, 160, 3], (8, 8, 3, 32), 512),
        ([2, 64, 64, 3], (8, 8, 6, 32), 512),
        ([30, 40], (4, 4, 1, 16), 256),
        ([10, 10, 10], (3, 3, 10, 16), 128),
        ({"grid": [12, 12, 5], "time": [], "walls": [2, 2]}, (3, 3, 5, 16), 128 + 5),
    ],
)
def test_the_design_suits_the_image(shapes, first_kernel, outputs):
    encoder = encoder_for(shapes)
    params = jax.eval_shape(encoder.init, KEY)
    features = jax.eval_shape(encoder.apply, params, np.zeros((2, encoder.spaces.features), "f4"))
    assert params[0]["kernel"].shape == first_kernel
    assert features.shape == (2, outputs) == (2, encoder.outputs)
