import os

import jax
import pytest

jax.config.update("jax_num_cpu_devices", 2)


@pytest.fixture(scope="module")
def kernels_on_the_cpu():
    from ecppo.kernels.backend import choose  # The other packages' tests do without ecppo.

    with jax.default_device(jax.devices("cpu")[0]):
        assert choose("network", "native").native
        yield


def pytest_collection_modifyitems(config, items):
    if jax.default_backend() != "gpu":
        needing_gpu = [item for item in items if item.get_closest_marker("gpu")]
        config.hook.pytest_deselected(items=needing_gpu)
        items[:] = [item for item in items if item not in needing_gpu]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI a skip is a failure, so that a missing kernel or sanitizer cannot pass unseen."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
    return report
