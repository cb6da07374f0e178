import pytest

from tests.standins import Standins


@pytest.fixture(scope="module")
def running():
    with Standins() as standins:
        yield standins


@pytest.fixture
def standins(running, monkeypatch):
    running.clear()
    for name, value in running.environ.items():
        monkeypatch.setenv(name, value)
    return running
