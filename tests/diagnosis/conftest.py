import contextlib
import os
import signal
import subprocess

import pytest

from benchmarks.hangs import set_stage


@pytest.fixture(scope="session")
def stage(tmp_path_factory):
    with set_stage(tmp_path_factory.mktemp("stage")) as stage:
        yield stage


@pytest.fixture
def start():
    """Starts a program, and waits for its first line. Its whole group is killed after the test."""
    with contextlib.ExitStack() as stack:

        def start(*command):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            process = stack.enter_context(subprocess.Popen(command, text=True, start_new_session=True, **pipes))
            stack.callback(kill_group, process.pid)
            process.first_line = process.stdout.readline().strip()
            assert process.first_line
            return process

        yield start


def kill_group(pid):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)
