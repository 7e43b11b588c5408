import gzip
import os
import struct

import jax
import numpy as np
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


@pytest.fixture
def digits(tmp_path):
    """Digit d is an image whose pixel d is 255."""
    from ecppo.envs import mnist

    labels = np.arange(20, dtype=np.uint8) % 10
    images = 255 * np.eye(16, dtype=np.uint8)[labels]
    header = struct.pack(">4I", 0x803, 20, 4, 4)
    (tmp_path / f"{mnist.IMAGES}.gz").write_bytes(gzip.compress(header + images.tobytes()))
    (tmp_path / f"{mnist.LABELS}.gz").write_bytes(struct.pack(">2I", 0x801, 20) + labels.tobytes())
    return tmp_path
