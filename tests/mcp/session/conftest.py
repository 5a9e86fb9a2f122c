import pytest

from tests.mcp.session.clients import KINDS


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture(params=["unhang_stub", "unhang_http_stub"], ids=["stdio", "http"])
def any_stub(request):
    return request.getfixturevalue(request.param)
