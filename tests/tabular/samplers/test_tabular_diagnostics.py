import numpy as np
import pytest
from scipy.signal import lfilter

from ebo_tabular.samplers.mixing import worst_r_hat_and_ess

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


def test_r_hat_is_gelman_and_rubins_on_half_chains(draws):
    draws[0, :2500, 0, 1] += 2
    halves = draws[..., 0, 1].reshape(8, 2500).astype(float)
    ratio = halves.mean(axis=1).var(ddof=1) / halves.var(axis=1, ddof=1).mean()
    assert worst_r_hat_and_ess(draws, NOISY)[0] == pytest.approx(np.sqrt(ratio + 2499 / 2500), 1e-4)


@pytest.mark.parametrize("value", [0.1, np.nan])
def test_a_stuck_or_undefined_entry_has_no_effective_samples(draws, value):
    draws[..., 1] = value
    assert worst_r_hat_and_ess(draws, NOISY) == (np.inf, 0)


def test_an_entry_without_noise_may_stay_constant(draws):
    draws[..., 1] = 0
    assert worst_r_hat_and_ess(draws, np.array([[True, False]]))[0] < 1.01
