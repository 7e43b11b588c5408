import jax
import pytest


@pytest.fixture(autouse=True, scope="module")
def one_device():
    """A second device would cost a second compilation."""
    with jax.default_device(jax.devices()[0]):
        yield
