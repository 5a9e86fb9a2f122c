"""Runs a program that serves MCP over HTTP and prints its URL."""

import contextlib
import re
import subprocess
import tempfile
from pathlib import Path

from tests.support.cli import UNHANG
from tests.support.waiting import eventually


@contextlib.contextmanager
def serving(command, **options):
    """Gives the process, with its `url`."""
    with tempfile.NamedTemporaryFile() as log, subprocess.Popen(command, stdout=log, stderr=log, **options) as process:

        def announced():
            said = Path(log.name).read_text(errors="replace")
            assert process.poll() is None, said
            return re.search(r"(http://127\S+/mcp)\n", said)

        try:
            process.url = eventually(announced, 90)[1]
            yield process
        finally:
            process.terminate()
            try:
                process.wait(30)
            finally:
                process.kill()
                print(Path(log.name).read_text(errors="replace")[-3000:])


def listening(*args, program=UNHANG, **options):
    return serving([*program, "proxy", "--listen", "0", *map(str, args)], **options)
