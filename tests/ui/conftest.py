import pytest

import unhang
from tests.support import journals
from tests.support.hanging import Mailer
from tests.ui.browsers import browser, visit  # noqa: F401
from tests.ui.served import serving


@pytest.fixture
def location(request):
    """A test in a browser runs twice, so that it meets both browsers and both journals."""
    in_firefox = "browser" in request.fixturenames and request.getfixturevalue("browser").browser_type.name == "firefox"
    return journals.new_location(request, "postgres" if in_firefox else "sqlite")


@pytest.fixture
def guard(location):
    guard = unhang.Guard(journal=location)
    yield guard
    guard.close(wait=0)


@pytest.fixture
def journal(guard):
    guard.engine.journal.salt()
    return guard.engine.journal


@pytest.fixture
def mailer():
    mailer = Mailer()
    yield mailer
    mailer.let_go.set()


@pytest.fixture
def served(location):
    with serving("ui", "--journal", location) as served:
        yield served
