from contextlib import ExitStack, closing

import pytest

from tests.cutting.servers import Server
from tests.support.certificates import make_certificates


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(closing(Server(*args, **options)))


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture(params=["plain", "tls"])
def tls(request, certificates):
    return certificates if request.param == "tls" else None
