"""Runs tests with the 1.x SDK, which needs an environment of its own."""

import subprocess
from pathlib import Path

import pytest

from tests.support.tools import ROOT, need

HERE = Path(__file__)


@pytest.mark.timeout(400)
@pytest.mark.parametrize("name", ["test_calls.py", "test_repeats.py", "only_sdk1.py"])
def test_every_promise_holds_with_sdk_1(name):
    command = [need("mcp1/bin/python"), "-m", "pytest", "-q", "-p", "no:cacheprovider", HERE.with_name(name)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=380)
    assert done.returncode == 0, done.stdout + done.stderr
