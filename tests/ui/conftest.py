import pytest

import unhang
from tests.support.hanging import Mailer
from tests.ui.served import serving


@pytest.fixture
def location(tmp_path):
    return str(tmp_path / "calls.db")


@pytest.fixture
def guard(location):
    guard = unhang.Guard(journal=location)
    yield guard
    guard.close(wait=0)


@pytest.fixture
def mailer():
    mailer = Mailer()
    yield mailer
    mailer.let_go.set()


@pytest.fixture
def served(location):
    with serving("ui", "--journal", location) as served:
        yield served
