import jax
import pytest


@pytest.fixture(autouse=True, scope="session")
def private_cache_folder(tmp_path_factory):
    """Tests, and the commands that they start, share compilations, but not with the user."""
    folder = tmp_path_factory.mktemp("cache")
    jax.config.update("jax_compilation_cache_dir", str(folder / "ecppo" / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder))
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))  # For signatures.
        yield
