import pytest

from tests.harness import ROOT

SERVERS = ROOT / ".venv/servers"  # `make integration` fills it


@pytest.fixture(scope="session")
def servers():
    assert SERVERS.is_dir(), "run these tests with `make integration`, which installs the servers"
    return SERVERS


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.slow)
