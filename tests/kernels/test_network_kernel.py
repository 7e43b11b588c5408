"""The network kernel and its JAX specification, against a float64 loop over examples."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ecppo.kernels.rows import Batch, DenseRows, PackedRows
from ecppo.networks.perceptron import Perceptron

ACTIVATIONS = {
    "relu": (lambda x: np.maximum(x, 0), lambda x: 1.0 * (x > 0)),
    "leaky_relu": (lambda x: np.where(x < 0, 0.01 * x, x), lambda x: np.where(x < 0, 0.01, 1)),
    "tanh": (np.tanh, lambda x: 1 - np.tanh(x) ** 2),
}
BOTH = [PackedRows, DenseRows]


pytestmark = pytest.mark.usefixtures("kernels_on_the_cpu")


def random_layers(rng, members, widths):
    return [
        {
            "kernel": np.float32(rng.normal(size=(members, m, n)) / np.sqrt(m)),
            "bias": np.float32(rng.normal(size=(members, n)) * 0.3),
        }
        for m, n in itertools.pairwise(widths)
    ]


def oracle(layers, inputs, cotangents, activation):
    """Outputs, gradients and mean squared gradients, one member and example at a time."""
    function, derivative = ACTIVATIONS[activation]
    gradients, squares = (jax.tree.map(lambda x: np.zeros(x.shape), layers) for _ in range(2))
    outputs = np.zeros(cotangents.shape)
    for member, row in np.ndindex(cotangents.shape[:2]):
        xs, sums = [np.float64(inputs[row])], []
        for layer in layers:
            sums.append(xs[-1] @ layer["kernel"][member] + layer["bias"][member])
            xs.append(function(sums[-1]))
        outputs[member, row] = sums[-1]
        signal, unit = np.float64(cotangents[member, row]), np.ones(cotangents.shape[2])
        for at in reversed(range(len(layers))):
            gradients[at]["kernel"][member] += np.outer(xs[at], signal)
            gradients[at]["bias"][member] += signal
            squares[at]["kernel"][member] += np.outer(xs[at], unit) ** 2 / len(inputs)
            squares[at]["bias"][member] += unit**2 / len(inputs)
            if at:
                back = derivative(sums[at - 1])[:, None] * layers[at]["kernel"][member]
                signal, unit = back @ signal, back @ unit
    return outputs, gradients, squares


# Many more shapes are in network_driver.cc, where they cost no compilation.
@pytest.mark.parametrize(
    ("widths", "members", "rows", "density", "activation"),
    [
        ([70, 7, 65, 3], 2, 200, 0.08, "relu"),
        pytest.param([300, 20, 2], 1, 200, 0.4, "tanh", marks=pytest.mark.slow),
        ([9, 3], 2, 65, 0.5, "relu"),
        pytest.param([131, 72, 136, 70], 1, 200, 1.0, "leaky_relu", marks=pytest.mark.slow),
        pytest.param([4, 64, 64, 1], 5, 1025, 1.0, "tanh", marks=pytest.mark.slow),
        pytest.param([1, 1, 1], 1, 1, 0.0, "tanh", marks=pytest.mark.slow),
    ],
)
def test_values_gradients_and_curvature(widths, members, rows, density, activation):
    rng = np.random.default_rng([*widths, members, rows])
    layers = random_layers(rng, members, widths)
    stored = np.float32(rng.normal(size=(rows + 3, widths[0])))
    stored *= rng.random(stored.shape) < density
    stored[-1] = stored[0]
    chosen = np.int32(rng.integers(len(stored), size=rows))
    cotangents = np.float32(rng.normal(size=(members, rows, widths[-1])))
    cotangents *= rng.random((members, rows, 1)) < 0.7
    expected = oracle(layers, stored[chosen], cotangents, activation)

    network = Perceptron(tuple(widths), activation)

    for store in BOTH:

        def run(layers, stored, chosen, cotangents, store=store):
            batch = Batch(store.create(stored, len(stored) + 2), chosen)
            outputs, pull_back = jax.vjp(lambda p: network.apply(p, batch), layers)
            squares = network.mean_squared_gradients(layers, batch)[1]
            return (outputs, *pull_back(cotangents), squares), network.apply(layers, batch)

        actual, unsaved = jax.jit(run)(layers, stored, chosen, cotangents)
        np.testing.assert_array_equal(unsaved, actual[0])
        for got, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
            np.testing.assert_allclose(got, wanted, atol=2e-5 * abs(wanted).max() + 1e-9, rtol=0)


@pytest.mark.parametrize("store", BOTH)
def test_a_norms_values_and_curvature_leave_the_padding_out(store):
    """Against flax's LayerNorm, differentiated one example at a time."""
    rng = np.random.default_rng(0)
    layers, inputs = random_layers(rng, 1, [3, 21, 1]), np.float32(rng.normal(size=(20, 3)))
    layers[0] |= {name: np.float32(rng.normal(size=(1, 21))) for name in ("gain", "shift")}
    layers[0]["bias"] += 5  # Far from the zeros that pad it.

    def value(layers, x):
        first, last = jax.tree.map(lambda leaf: leaf[0], layers)
        norm = {"params": {"scale": first["gain"], "bias": first["shift"]}}
        sums = x @ first["kernel"] + first["bias"]
        hidden = jnp.tanh(nn.LayerNorm(use_fast_variance=False).apply(norm, sums))
        return (hidden @ last["kernel"] + last["bias"])[0]

    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(value), (None, 0)))(layers, inputs)
    network = Perceptron((3, 21, 1), "tanh", layer_norm=True)
    batch = Batch(store.create(inputs, 20), jnp.arange(20))
    outputs, squares = jax.jit(network.mean_squared_gradients)(layers, batch)
    np.testing.assert_allclose(outputs.ravel(), values, atol=1e-5)
    for got, each in zip(*map(jax.tree.leaves, (squares, gradients)), strict=True):
        np.testing.assert_allclose(got, np.mean(each**2, axis=0), rtol=1e-4)


def apply(layers, batch, activation):
    return Perceptron((1, 1), activation).apply(layers, batch)


def identity(width, depth):
    return [{"kernel": jnp.eye(width)[None], "bias": jnp.zeros((1, width))}] * depth


def test_weights_of_another_dtype_take_plain_jax():
    x = jnp.arange(6.0).reshape(2, 3)
    halves = jax.tree.map(jnp.bfloat16, identity(3, 2))
    outputs = apply(halves, Batch(PackedRows.create(x, 2), jnp.arange(2)), "relu")
    np.testing.assert_array_equal(outputs[0], x)


def test_tanh_is_accurate_from_tiny_to_huge_arguments():
    x = np.float32(np.geomspace(1e-20, 1e20, 4000) * np.resize([1, -1], 4000))[:, None]
    batch = Batch(PackedRows.create(x, len(x)), jnp.arange(len(x)))
    actual = apply(identity(1, 2), batch, "tanh")[0]
    np.testing.assert_allclose(actual, np.tanh(np.float64(x)), rtol=5e-7)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_nan_reaches_its_own_row_only(activation):
    x = jnp.ones((3, 8)).at[1, 2].set(jnp.nan)
    outputs = apply(identity(8, 3), Batch(PackedRows.create(x, 3), jnp.arange(3)), activation)
    assert np.isnan(outputs[0]).any(axis=1).tolist() == [False, True, False]


@pytest.mark.parametrize("store", BOTH)
def test_rows_written_later_left_out_or_never_written(store):
    x = np.float32(np.random.default_rng(0).normal(size=(6, 11)))
    rows = store.create(x[:3], 8).write(4, x[3:], jnp.array([True, False, True]))
    read = apply(identity(11, 1), Batch(rows, jnp.arange(8)), "relu")[0]
    zero = np.zeros(11)
    np.testing.assert_array_equal(read, [*x[:3], zero, x[3], zero, x[5], zero])
    chosen = jnp.array([[6, 0, 0], [3, 4, 7]])
    np.testing.assert_array_equal(Batch(rows, chosen).dense(), read[chosen])
    np.testing.assert_array_equal(
        apply(identity(11, 1), Batch(rows, chosen), "relu")[0], read[chosen]
    )


def test_rows_outside_the_store_are_refused():
    rows = PackedRows.create(jnp.ones((2, 8)), 4)
    with pytest.raises(Exception, match="network kernel needs"):
        jax.block_until_ready(Batch(rows, jnp.array([4])).dense())
    with pytest.raises(Exception, match="network kernel needs"):
        jax.block_until_ready(apply(identity(8, 1), Batch(rows, jnp.array([4])), "relu"))
    with pytest.raises(Exception, match="network kernel needs"):
        jax.block_until_ready(rows.write(3, jnp.ones((2, 8)), jnp.ones(2, bool)))


@pytest.mark.slow
def test_the_portable_instructions_pass_too():
    fused = str(Path(__file__).with_name("test_fused_update.py"))
    chosen = [__file__, fused, "-q", "-k", "(curvature and relu and not leaky) or huge or repeats"]
    script = (
        "import pytest, sys, ecppo_kernels._network_cpu as kernel\n"
        "assert kernel.instructions() in ('portable', 'neon')\n"
        f"sys.exit(pytest.main({chosen!r}))"
    )
    environment = os.environ | {"ECPPO_INSTRUCTIONS": "portable"}
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
