import jax
import numpy as np
import pytest
from blackjax.diagnostics import effective_sample_size, potential_scale_reduction
from scipy.signal import lfilter

from ebo_tabular.diagnostics import worst_r_hat_and_ess

NOISY = np.ones((1, 2), bool)


@pytest.fixture
def draws():
    return np.random.default_rng(0).normal(size=(4, 5000, 1, 2)).astype(np.float32)


def test_ess_is_that_of_the_slowest_entry(draws):
    draws[..., 1] = lfilter([1], [1, -0.8], draws[..., 1], axis=1)
    r_hat, ess = worst_r_hat_and_ess(draws, NOISY)
    assert r_hat < 1.01
    assert ess == pytest.approx(20_000 * (1 - 0.8) / (1 + 0.8), rel=0.15)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda entry: entry + np.arange(4)[:, None],
        lambda entry: entry * np.array([1, 1, 1, 5])[:, None],
        lambda entry: entry + np.linspace(0, 3, 5000),
        np.zeros_like,
    ],
    ids=["apart", "unequal spread", "drifting together", "stuck"],
)
def test_r_hat_sees_chains_that_have_not_mixed(draws, spoil):
    draws[:, :, 0, 1] = spoil(draws[:, :, 0, 1])
    assert worst_r_hat_and_ess(draws, NOISY)[0] > 1.05


@pytest.mark.parametrize("length", [9, 1000])
def test_the_estimators_agree_with_blackjax(length):
    rng = np.random.default_rng(0)
    memories = np.linspace(-0.9, 0.999, 40)
    entries = [lfilter([1], [1, -memory], rng.normal(size=(4, length))) for memory in memories]
    draws = np.stack(entries, axis=-1).astype(np.float32)
    halves = np.concatenate(np.split(draws[:, : length - length % 2], 2, axis=1))
    folded = abs(halves - halves.mean(axis=(0, 1)))
    r_hat = np.maximum(*map(jax.jit(potential_scale_reduction), (halves, folded)))
    ess = np.asarray(jax.jit(effective_sample_size)(halves))

    found = [worst_r_hat_and_ess(draws[..., None, [i]], NOISY[:, :1]) for i in range(40)]
    np.testing.assert_allclose(found, np.c_[r_hat, ess], rtol=1e-3)
    together = worst_r_hat_and_ess(draws[:, :, None], np.ones((1, 40), bool))
    np.testing.assert_allclose(together, [r_hat.max(), ess.min()], rtol=1e-3)


@pytest.mark.parametrize("value", [0.1, np.nan])
def test_a_stuck_or_undefined_entry_has_no_effective_samples(draws, value):
    draws[..., 1] = value
    assert worst_r_hat_and_ess(draws, NOISY) == (np.inf, 0)


def test_an_entry_without_noise_may_stay_constant(draws):
    draws[..., 1] = 0
    assert worst_r_hat_and_ess(draws, np.array([[True, False]]))[0] < 1.01
