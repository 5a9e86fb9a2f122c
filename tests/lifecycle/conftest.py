import pytest

from tests.lifecycle.bench import Bench


@pytest.fixture
def bench():
    return Bench()
