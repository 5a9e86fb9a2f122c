from contextlib import closing

import pytest

from tests.hosts.rig import HOSTS


@pytest.fixture(params=HOSTS)
def host(request, tmp_path):
    """Each host in turn. For some of them: `@pytest.mark.parametrize("host", ["codex"], indirect=True)`."""
    with closing(HOSTS[request.param](tmp_path)) as host:
        yield host
