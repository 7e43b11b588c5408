"""Kernels that load but must not be used: stale ones, and ones that fail their check."""

import functools

import jax
import pytest

from ecppo.errors import UsageError
from ecppo.kernels import backend, self_check
from ecppo.kernels.backend import choose, threads_per_call
from ecppo_kernels import _network_cpu


@pytest.fixture(autouse=True)
def forgetful(monkeypatch):
    """The CPU stands in for a GPU, and nothing is remembered from test to test."""
    monkeypatch.setattr(backend, "_CHECKED_ON_FIRST_USE", ("cpu",))
    for name in ("_register", "_check_once"):
        monkeypatch.setattr(backend, name, functools.cache(getattr(backend, name).__wrapped__))
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def assert_refused(op, *phrases):
    choice = choose(op, "auto")
    assert not choice.native
    with pytest.raises(UsageError) as error:
        choose(op, "native")
    for phrase in phrases:
        assert phrase in choice.reason
        assert phrase in str(error.value)


def test_a_sound_kernel_is_checked_once_even_inside_jit():
    jax.eval_shape(lambda: choose("objective", "native").native)
    assert choose("objective", "auto").native
    assert backend._check_once.cache_info().misses == 1


def test_a_kernel_that_gives_other_numbers_is_refused(monkeypatch):
    sound = self_check.native_objective
    monkeypatch.setattr(self_check, "native_objective", lambda x, *rest: sound(x + 0.01, *rest))
    assert_refused("objective", "failed its check", "differs from plain JAX")


def test_a_kernel_that_cannot_be_launched_is_refused(monkeypatch):
    sound = self_check.native_objective

    def rejected(log_prob, old_log_prob, advantages, draws, *rest):
        return sound(log_prob, old_log_prob, advantages, draws[:0], *rest)

    monkeypatch.setattr(self_check, "native_objective", rejected)
    monkeypatch.setattr(self_check, "reference_objective", rejected)
    assert_refused("objective", "cannot run on this cpu", "CUDAARCHS")


@pytest.mark.parametrize(("interface", "age"), [(1, "an older"), (999, "a newer")])
def test_kernels_of_another_version_are_refused(monkeypatch, interface, age):
    monkeypatch.setattr(_network_cpu, "INTERFACE", interface)
    assert_refused("network", f"built for {age} version", "pip install")


def test_advice_to_reinstall_leaves_jaxlib_alone():
    for remedy in backend._REMEDIES.values():
        assert "--force-reinstall" not in remedy or "--no-deps" in remedy


def test_the_lowest_limit_on_threads_holds_until_it_ends(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(backend, "available_cores", lambda: range(6))
        with threads_per_call(4):
            with threads_per_call(1):
                assert _network_cpu.helpers() == 0
            assert _network_cpu.helpers() == 3
        assert _network_cpu.helpers() == 5
    backend._apply_limits()
