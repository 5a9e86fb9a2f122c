"""Finds the real servers and second environments that the scripts in .ci/setup install."""

import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / ".tools"


def need(name):
    """The path of `.tools/NAME`, or of a program on PATH. Without it the test is skipped, which fails in CI."""
    if (TOOLS / name).exists():
        return str(TOOLS / name)
    return shutil.which(name) or pytest.skip(f"{name} is not installed: the scripts in .ci/setup install it")
