"""Runs `checks/` on Windows builds of Python under wine. GitHub's Windows and macOS jobs run the same folder."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.tools import ROOT, TOOLS, need

CHECKS = Path(__file__).parent / "checks"
PYTEST = ["-m", "pytest", "-q", "-p", "no:cacheprovider"]
LIMIT = 900
# Debian's wine has no preloader to keep Windows' fixed addresses free. A heap that is placed at random sometimes
# covers one, and that process then fails to start with "Internal error".
WINE = ["setarch", "--addr-no-randomize", "wine"]

pytestmark = pytest.mark.timeout(LIMIT + 60)


def run(command, **options):
    # Under wine, Python does not start with a Unix file for a stream.
    done = subprocess.run(
        command, input=b"", stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=LIMIT, **options
    )
    output = done.stdout.decode(errors="replace")
    assert (done.returncode, " passed" in output) == (0, True), output


@pytest.mark.parametrize("version", ["3.11", "3.12"])
def test_the_checks_pass_under_wine(version):
    venv = Path(need(f"wine/drive_c/venv{version}"))
    for source, copy in ((ROOT / "src/unhang", venv / "Lib/site-packages/unhang"), (CHECKS, venv / "checks")):
        for old in copy.rglob("*.py"):  # The bytecode stays.
            old.unlink()
        shutil.copytree(source, copy, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    wine = {"WINEPREFIX": str(TOOLS / "wine"), "WINEDEBUG": "-all", "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe="}
    env = {**wine, "PATH": os.environ["PATH"], "HOME": str(venv), "LANG": "C.UTF-8"}
    chosen = os.environ.get("WINE_CHECKS", "")  # As for pytest's -k.
    if version == "3.12":  # There `os.getppid` calls a function that wine 8 lacks.
        chosen = f"({chosen or 'test'}) and not test_a_hook"
    run([*WINE, "Scripts/python.exe", *PYTEST, "--basetemp=tmp", "-k", chosen, "checks"], cwd=venv, env=env)


def test_the_checks_pass_here():
    run(
        [sys.executable, *PYTEST, str(CHECKS)],
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "pytest_timeout"},
    )
