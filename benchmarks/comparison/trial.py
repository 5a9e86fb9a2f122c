"""Runs one case on one library, in a process of its own."""

import os
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from benchmarks.comparison.contenders import LIBRARIES

ROOT = Path(__file__).resolve().parents[2]
HANGS_AFTER = 12.0
ASYNC_CASES = ("swallowed_cancel",)


def attempt(python, case, library, way):
    """The line that the case printed, or "hangs"."""
    command = [python, "-m", "benchmarks.comparison.cases", case, library, way]
    environment = {"PATH": os.environ["PATH"], "PYTHONPATH": str(ROOT)}  # No config and no alert channel of the user's.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory, tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(command, cwd=directory, env=environment, stdout=output, start_new_session=True)
        try:
            if process.wait(HANGS_AFTER):
                raise RuntimeError(f"The case {case} crashed on {library} ({way}).")
        except subprocess.TimeoutExpired:
            return "hangs"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        output.seek(0)
        return output.read().strip()


def best(python, case, library):
    """The first of the library's ways that copes or, if none does, how the last one failed."""
    for way in LIBRARIES[library]:
        if way != "task" or case in ASYNC_CASES:
            verdict = attempt(python, case, library, way)
            if verdict == "yes":
                return way
    return f"**{verdict}**"
