import pytest

from tests.integrations.harness import FRAMEWORKS, harness_for
from tests.integrations.harness.base import SHORT, WatchedGuard
from tests.integrations.harness.mailer import Mailer


@pytest.fixture(params=FRAMEWORKS)
def framework(request):
    return request.param


@pytest.fixture
def harness(framework):
    return harness_for(framework)


@pytest.fixture
def mailer():
    mailer = Mailer()
    yield mailer
    mailer.release()


@pytest.fixture
def guard_with():
    """Makes a guard from the settings of each tool."""
    guards = []

    def make(**tools):
        guards.append(WatchedGuard({"tools": tools}))
        return guards[-1]

    yield make
    for guard in guards:
        guard.close(wait=0)


@pytest.fixture
def guard(guard_with):
    """Only the tool that is meant to hang has a short budget."""
    return guard_with(send={"budget": SHORT})
