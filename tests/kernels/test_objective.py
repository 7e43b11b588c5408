"""Every backend against the float64 oracle, alone and under JAX's transformations."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.sharding import Mesh, PartitionSpec
from objective_oracle import Minibatch, Result, assert_agree, oracle, random_minibatch

from ecppo.core.clipping import SigmoidSchedule
from ecppo.kernels.objective import clipped_objective


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(("reference", "cpu"), id="reference", marks=pytest.mark.slow),
        pytest.param(("native", "cpu"), id="native"),
        pytest.param(("native", "gpu"), id="cuda", marks=pytest.mark.gpu),
    ],
)
def backend(request):
    name, platform = request.param
    with jax.default_device(jax.devices(platform)[0]):
        yield name


def unjitted(backend, minibatch, clip=0.2, schedule=None):
    (loss, info), gradient = jax.value_and_grad(clipped_objective, has_aux=True)(
        *minibatch, clip, backend, schedule=schedule
    )
    return Result(loss, gradient, *info)


evaluate = jax.jit(unjitted, static_argnums=0)


def stack(trees):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def calls_kernel(function, *arguments):
    return "ecppo_clipped_objective" in jax.jit(function).lower(*arguments).as_text()


@pytest.mark.gpu
def test_auto_leaves_a_large_minibatch_to_xla_on_a_gpu():
    def is_native(samples):
        return calls_kernel(functools.partial(unjitted, "auto"), random_minibatch(0, samples, 2, 2))

    assert is_native(8192) and not is_native(8193)


def test_worked_example(backend):
    advantages = [[1, -1, 2, 0.5], [1.2, -3, 2, -0.5], [0.8, 1, 2, 0]]
    result = unjitted(backend, (np.log([1.5, 0.7, 1.1, 1]), np.zeros(4), advantages, None))
    np.testing.assert_allclose(result.uncertainty, [0.116494, 1.164939, 0, 0.291235], atol=1e-6)
    np.testing.assert_allclose(result.loss, -0.0875687, atol=2e-7)
    np.testing.assert_allclose(result.gradient, [0, 0, -0.294268, 0.089172], atol=1e-6)


@pytest.mark.parametrize(("uncertainty", "phi"), [(0, 1.983520), (0.3, 1.25), (1, 0.500041)])
def test_the_papers_schedule(backend, uncertainty, phi):
    # Draws of unit variance, of which `uncertainty`² lies within each sample.
    between = np.sqrt(1 - uncertainty**2) * np.array([1, -1])
    draws = np.stack([between + uncertainty, between - uncertainty])
    result = evaluate(backend, random_minibatch(0, 2, 1, 2)._replace(draws=draws))
    np.testing.assert_allclose(result.uncertainty, uncertainty, atol=1e-6)
    np.testing.assert_allclose(result.clip_scale, phi, atol=1e-6)


@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (1, 3, 4), (7, 1, 5), (64, 5, 1), (1025, 5, 5), (100_003, 2, 3)], ids=str
)
def test_sizes(backend, shape):
    minibatch = random_minibatch(1, *shape)
    assert_agree(evaluate(backend, minibatch), oracle(minibatch))


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    seed=st.integers(0, 2**32),
    shape=st.sampled_from([(7, 1, 5), (64, 5, 1), (259, 3, 7)]),
    scale=st.sampled_from([1e-9, 1e-4, 1.0, 1e6]),
    offset=st.sampled_from([0.0, -30.0, 1e4]),
    clip=st.floats(0.01, 1.5),
    coefficients=st.tuples(st.floats(0.1, 1), st.floats(1, 3), st.floats(0, 40), st.floats(0, 1)),
)
def test_any_scale_offset_and_schedule(backend, seed, shape, scale, offset, clip, coefficients):
    minibatch = random_minibatch(seed, *shape, scale, offset)
    result = evaluate(backend, minibatch, clip, SigmoidSchedule(*coefficients))
    assert_agree(result, oracle(minibatch, clip, *coefficients))


def test_identical_members_are_certain(backend):
    minibatch = random_minibatch(2, 1025, 1, 1, offset=100.0)
    members = np.repeat(minibatch.advantages, 5, axis=0)
    minibatch = minibatch._replace(advantages=members, draws=members)
    result = evaluate(backend, minibatch)
    assert_agree(result, oracle(minibatch))
    assert not result.uncertainty.any()


@pytest.mark.parametrize("value", [0.0, 0.1, -12345.678])
def test_constant_advantages_teach_nothing(backend, value):
    constant = np.full((5, 1025), value, np.float32)
    minibatch = random_minibatch(3, 1025, 5, 5)._replace(advantages=constant, draws=constant)
    result = evaluate(backend, minibatch)
    assert_agree(result, oracle(minibatch))
    assert not result.gradient.any()


def test_draws_default_to_the_advantages(backend):
    minibatch = random_minibatch(4, 259, 3, 3)
    result = evaluate(backend, minibatch._replace(draws=None))
    assert_agree(result, oracle(minibatch._replace(draws=minibatch.advantages)))


def test_a_flat_schedule_is_ppo(backend):
    minibatch = random_minibatch(5, 7, 1, 5)
    result = evaluate(backend, minibatch, 0.2, SigmoidSchedule(1.0, 1.0))
    assert_agree(result, oracle(minibatch, low=1, high=1))
    assert result.clip_scale == 1


def test_ratios_over_the_range_of_float32(backend):
    log_ratio = np.linspace(-75, 80, 1024, dtype=np.float32)
    # One negative advantage per large ratio, and a positive per small: none is clipped.
    minibatch = Minibatch(log_ratio, np.zeros(1024), *[-np.sign(log_ratio)[None]] * 2)
    advantage = (minibatch.advantages[0] - minibatch.advantages.mean()) / minibatch.advantages.std()
    expected = -np.exp(log_ratio.astype(np.float64)) * advantage / 1024
    np.testing.assert_allclose(evaluate(backend, minibatch).gradient, expected, rtol=1e-6)


@pytest.mark.parametrize("position", [0, 6])
@pytest.mark.parametrize(("log_prob", "advantage"), [(200.0, 9.0), (-np.inf, -9.0)])
def test_a_clipped_ratio_may_overflow(backend, position, log_prob, advantage):
    minibatch = random_minibatch(6, 7, 1, 5)
    minibatch.log_prob[position], minibatch.advantages[0, position] = log_prob, advantage
    result, expected = evaluate(backend, minibatch), oracle(minibatch)
    np.testing.assert_allclose(result.loss, expected.loss, rtol=1e-5)
    np.testing.assert_allclose(result.gradient, expected.gradient, atol=1e-6, equal_nan=False)


@pytest.mark.parametrize("position", [0, 2, 6])
@pytest.mark.parametrize("field", Minibatch._fields)
@pytest.mark.parametrize("schedule", [SigmoidSchedule(), SigmoidSchedule(1.0, 1.0)])
def test_nan_reaches_the_loss_and_the_gradient(backend, position, field, schedule):
    minibatch = random_minibatch(7, 7, 1, 5)
    getattr(minibatch, field)[..., position] = np.nan
    result = evaluate(backend, minibatch, 0.2, schedule)
    assert np.isnan(result.loss)
    assert np.isnan(result.gradient[position])


def test_a_traced_nan_coefficient_reaches_the_loss(backend):
    minibatch = random_minibatch(7, 7, 1, 5)
    assert np.isnan(evaluate(backend, minibatch, np.nan, SigmoidSchedule()).loss)
    assert np.isnan(evaluate(backend, minibatch, 0.2, SigmoidSchedule(slope=np.nan)).loss)


def test_only_the_loss_by_log_prob_has_a_gradient(backend):
    minibatch = random_minibatch(8, 7, 2, 3)

    def loss_and_info(minibatch, clip, schedule):
        outputs = clipped_objective(*minibatch, clip, backend, schedule=schedule)
        return 3 * outputs[0] + sum(jnp.sum(value) for value in outputs[1])

    gradients = jax.jit(jax.grad(loss_and_info, (0, 1, 2)))(minibatch, 0.2, SigmoidSchedule())
    by_log_prob, *others = jax.tree.leaves(gradients)
    np.testing.assert_allclose(by_log_prob, 3 * oracle(minibatch).gradient, atol=1e-6)
    assert not any(np.any(other) for other in others)


@pytest.mark.slow
def test_forward_mode_and_second_derivatives(backend):
    minibatch = random_minibatch(9, 7, 2, 3)
    expected = oracle(minibatch).gradient

    def loss(log_prob):
        return clipped_objective(log_prob, *minibatch[1:], backend=backend)[0]

    np.testing.assert_allclose(jax.jit(jax.jacfwd(loss))(minibatch.log_prob), expected, atol=1e-6)
    hessian = jax.jit(jax.hessian(loss))(minibatch.log_prob)
    np.testing.assert_allclose(hessian, np.diag(expected), atol=1e-6)


def test_seeds_under_vmap_do_not_leak(backend):
    seeds = [random_minibatch(10, 259, 3, 7), random_minibatch(11, 259, 3, 7, scale=1000.0)]
    result = jax.vmap(functools.partial(evaluate, backend))(stack(seeds))
    assert_agree(result, stack([evaluate(backend, seed) for seed in seeds]))
    assert_agree(result, stack([oracle(seed) for seed in seeds]))


def test_nested_vmap_over_seeds_and_coefficients(backend):
    seeds = [random_minibatch(seed, 33, 2, 3, scale=10.0**seed) for seed in range(3)]
    clips, slopes = np.array([0.1, 0.4]), np.array([15.0, 3.0])

    def sweep_point(clip, slope):
        run = functools.partial(unjitted, backend, clip=clip, schedule=SigmoidSchedule(slope=slope))
        return jax.vmap(run, in_axes=-1)(jax.tree.map(lambda *x: np.stack(x, -1), *seeds))

    expected = [
        stack([oracle(seed, clip, slope=slope) for seed in seeds])
        for clip, slope in zip(clips, slopes, strict=True)
    ]
    assert_agree(jax.jit(jax.vmap(sweep_point))(clips, slopes), stack(expected))


def test_vmap_over_nothing(backend):
    none = jax.tree.map(lambda array: array[None][:0], random_minibatch(0, 7, 1, 5))
    assert jax.vmap(functools.partial(evaluate, backend))(none).gradient.shape == (0, 7)


@pytest.mark.slow
def test_gradient_through_scan(backend):
    steps = [random_minibatch(seed, 33, 2, 3) for seed in range(3)]

    def total(minibatches):
        def add(running, minibatch):
            return running + clipped_objective(*minibatch, backend=backend)[0], None

        return jax.lax.scan(add, 0.0, minibatches)[0]

    loss, gradients = jax.jit(jax.value_and_grad(total))(stack(steps))
    expected = stack([oracle(step) for step in steps])
    np.testing.assert_allclose(loss, expected.loss.sum(), atol=1e-6)
    np.testing.assert_allclose(gradients.log_prob, expected.gradient, atol=1e-6)


@pytest.fixture
def mesh(backend):
    return Mesh(jax.devices(jax.config.jax_default_device.platform)[:2], "seeds")


@pytest.mark.parametrize("check_vma", [True, False])
@pytest.mark.slow
def test_shard_map(backend, mesh, check_vma):
    seeds = [random_minibatch(seed, 33, 2, 3, scale=10.0**seed) for seed in range(4)]
    spec = PartitionSpec("seeds")
    per_device = jax.vmap(functools.partial(unjitted, backend))
    run = jax.shard_map(per_device, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=check_vma)
    assert_agree(jax.jit(run)(stack(seeds)), stack([oracle(seed) for seed in seeds]))


@pytest.mark.slow
def test_data_parallel_gradient_of_a_replicated_policy(backend, mesh):
    shared = random_minibatch(12, 33, 2, 3)
    advantages = np.stack([random_minibatch(s, 33, 2, 3).advantages for s in range(mesh.size)])

    @jax.shard_map(mesh=mesh, in_specs=(PartitionSpec(), PartitionSpec("seeds")), out_specs=jax.P())
    def mean_loss(log_prob, advantages):
        loss, info = clipped_objective(
            log_prob, shared.old_log_prob, advantages[0], backend=backend
        )
        return jax.lax.pmean((loss, info.clip_scale), "seeds")

    (loss, clip_scale), gradient = jax.jit(jax.value_and_grad(mean_loss, has_aux=True))(
        shared.log_prob, advantages
    )
    expected = stack([oracle(shared._replace(advantages=a, draws=a)) for a in advantages])
    np.testing.assert_allclose(loss, expected.loss.mean(), atol=1e-6)
    np.testing.assert_allclose(clip_scale, expected.clip_scale.mean(), atol=1e-6)
    np.testing.assert_allclose(gradient, expected.gradient.mean(axis=0), atol=1e-6)


@pytest.mark.slow
def test_other_types_are_computed_in_float32(backend):
    minibatch = random_minibatch(13, 7, 1, 5)
    minibatch = minibatch._replace(advantages=np.arange(7)[None])
    with jax.enable_x64():
        wide = minibatch._replace(log_prob=minibatch.log_prob.astype(np.float64))
        result = evaluate(backend, wide, np.float64(0.2), SigmoidSchedule(low=np.float64(0.5)))
    assert_agree(result, oracle(minibatch))
    assert {value.dtype.name for value in result._replace(gradient=result.loss)} == {"float32"}


def test_the_backend_decides_whether_the_kernel_runs(backend):
    minibatch = random_minibatch(0, 7, 1, 5)
    assert calls_kernel(functools.partial(unjitted, backend), minibatch) == (backend == "native")
    assert calls_kernel(functools.partial(unjitted, "auto"), minibatch)


class HalvedSchedule(SigmoidSchedule):
    def __call__(self, uncertainty):
        return super().__call__(uncertainty) / 2


@pytest.mark.parametrize(
    ("schedule", "low", "high"),
    [
        (lambda u: 0.25 + 0.75 * jax.nn.sigmoid(15 * (0.3 - u)), 0.25, 1),
        (HalvedSchedule(), 0.25, 1),
        (lambda u: 1, 1, 1),
    ],
)
def test_a_users_schedule_takes_the_reference_path(backend, schedule, low, high):
    minibatch = random_minibatch(14, 33, 2, 3)
    run = functools.partial(unjitted, backend, schedule=schedule)
    assert not calls_kernel(run, minibatch)
    assert_agree(jax.jit(run)(minibatch), oracle(minibatch, low=low, high=high))
