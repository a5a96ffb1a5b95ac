import os

import pytest


@pytest.fixture
def in_process(standin, tmp_path):
    """Points the test's own process at the stand-in, with a cache of its own."""
    os.environ.update(standin.environment() | {"XDG_CACHE_HOME": str(tmp_path / "cache")})
