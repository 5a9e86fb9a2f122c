"""Without what Windows and macOS lack, every module imports; and as on macOS, the deadline holds."""

import subprocess

import pytest

from tests.support.cli import python
from tests.support.tools import ROOT

each_platform = pytest.mark.parametrize("platform", ["win32", "darwin"])

PRETEND = """
    import sys
    from tests.packaging.elsewhere import pretend
    pretend(sys.argv[1])
"""

IMPORT_ALL = """
    import importlib, pkgutil, unhang
    for module in pkgutil.walk_packages(unhang.__path__, "unhang."):
        if module.name != "unhang.__main__":
            importlib.import_module(module.name)
    from unhang.diagnosis import procfs
    print(procfs.AVAILABLE, hasattr(procfs.os, "getxattr"), hasattr(procfs.os, "fork"))
"""

HANG = """
    import asyncio, os, time, unhang
    guard = unhang.Guard()
    guard.call("open the journal", int, budget=60)

    def nap():
        time.sleep(600)

    async def doze():
        await asyncio.sleep(600)

    outcomes = [
        guard.call("thread", nap, budget=1, grace=0),
        guard.call("thread", nap, budget=30),
        asyncio.run(guard.acall("task", doze, budget=1, grace=0)),
        guard.shell(["sleep", "600"], budget=2),
        guard.shell(["cat"], input="fed", budget=30),
        guard.call("process", os.getpid, isolation="process", budget=60),
        guard.call("process", nap, isolation="process", budget=2, grace=0),
    ]
    print(outcomes[4].value.stdout, *(outcome.reason or outcome.status for outcome in outcomes))
    unhang.diagnose(os.getpid(), 0.05)
"""


def run_as(platform, program):
    done = subprocess.run(python(PRETEND + program, platform), cwd=ROOT, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done.stdout.split()


@pytest.mark.timeout(300)  # It imports five frameworks.
@each_platform
def test_every_module_imports(platform):
    assert run_as(platform, IMPORT_ALL) == ["False", "False", str(platform == "darwin")]


def test_each_runner_comes_back_and_the_repeat_is_refused():
    expected = ["fed", "deadline", "unsafe_repeat", "deadline", "deadline", "ok", "ok", "deadline"]
    assert run_as("darwin", HANG) == expected
