import pytest


@pytest.fixture(autouse=True, scope="session")
def private_cache_folder(tmp_path_factory):
    """Commands that tests start share compilations with each other, but not with the user."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield
