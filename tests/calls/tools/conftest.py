import pytest

from tests.shop import Shop


@pytest.fixture(scope="module")
def running_shop():
    with Shop() as shop:
        yield shop


@pytest.fixture
def shop(running_shop):
    running_shop.clear()
    return running_shop
