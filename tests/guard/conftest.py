import pytest

import unhang
from tests.support import journals
from tests.support.hanging import Events, Mailer
from unhang.testing import MovableClock


@pytest.fixture
def clock():
    return MovableClock()


@pytest.fixture(params=journals.ALL)
def location(request):
    return journals.new_location(request, request.param)


@pytest.fixture(params=journals.SHARED)
def shared_location(request):
    return journals.new_location(request, request.param)


@pytest.fixture
def make_guard(clock):
    guards = []

    def make(location="memory", /, **config):
        guards.append(unhang.Guard(config, location, clock=clock))
        guards[-1].engine.journal.salt()  # Opened, so that a short budget is all the tool's.
        return guards[-1]

    yield make
    for guard in guards:
        guard.close(wait=0)


@pytest.fixture
def guard(make_guard):
    return make_guard()


@pytest.fixture
def events(guard):
    return Events(guard)


@pytest.fixture
def mailer():
    mailer = Mailer()
    yield mailer
    mailer.let_go.set()
