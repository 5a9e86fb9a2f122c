import os
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.tools import ROOT, need
from tests.support.waiting import eventually


class Stack:
    """Runs the programs beside this file in a folder of their own, in the environment that has the servers."""

    def __init__(self, folder):
        self.folder, self._started = folder, []
        self.env = {
            "PATH": os.pathsep.join([f"{need('stacks')}/bin", f"{need('stack-servers')}/bin", os.defpath]),
            "PYTHONPATH": os.pathsep.join([str(ROOT / "src"), str(Path(__file__).with_name("programs"))]),
            "HOME": str(folder),
            "UNHANG_JOURNAL": str(folder / "journal.db"),
        }

    def run(self, *command):
        return subprocess.run(command, cwd=self.folder, env=self.env, capture_output=True, text=True, timeout=100)

    def start(self, *command):
        self._started.append(subprocess.Popen(command, cwd=self.folder, env=self.env, start_new_session=True))

    def serve(self, *command):
        """Starts a server on a free port, which stands for {} in the command. Returns its address."""
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.start(*(word.replace("{}", str(port)) for word in command))
        eventually(lambda: _listens(port), 60)
        return f"127.0.0.1:{port}"

    def close(self):
        for process in self._started:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def stack(tmp_path):
    stack = Stack(tmp_path)
    yield stack
    stack.close()
