import os
import subprocess

import pytest

from tests.clients.writes import WRITES
from tests.support.tools import ROOT, need

SERVERS = sorted({write.server.__name__ for write in WRITES.values()})


def run_beside_the_clients(*arguments):
    command = [need("clients/bin/python"), "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *arguments]
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "src")}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.timeout(600)
@pytest.mark.parametrize("server", SERVERS)
def test_every_client_is_judged_truthfully(server):
    need("servers/installed")
    run_beside_the_clients("tests/clients/table.py", "-k", f"at-{server}")
