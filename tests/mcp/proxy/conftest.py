import contextlib

import pytest

from tests.mcp.proxy.stage import Stage


@pytest.fixture
def stage(tmp_path):
    with contextlib.closing(Stage(tmp_path)) as stage:
        yield stage
