"""Looks at real processes from outside."""

import asyncio
import os
import signal
import subprocess
import sys
import textwrap
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support.waiting import eventually

# Each hides from one way of finding descendants, and adds its pid to the file "pids" once it has.
ESCAPISTS = """
hide() { "$@" sh -c 'echo $$ >> pids; exec sleep 300' & }
hide env
hide setsid
(hide setsid)
(hide env -i)
(trap '' TERM; hide env -i setsid; wait) &
(trap '' TERM; hide setsid)
"""
ESCAPIST_COUNT = 6


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def pids_in(path, count=1):
    def written():
        pids = [int(word) for word in Path(path).read_text().split()] if Path(path).exists() else []
        return len(pids) >= count and pids

    return eventually(written)


async def cancel_when(ready, call):
    """Has the guard stop a call once `ready()` returns, so that no budget has to leave room for a slow start."""
    task = asyncio.ensure_future(call)
    result = await asyncio.to_thread(ready)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    return result


def assert_all_end(pids):
    try:
        eventually(lambda: not any(map(alive, pids)))
    finally:
        kill(filter(alive, pids))


def kill(pids):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def script(directory, source, name="main.py"):
    """The command that runs `source` as a file."""
    (directory / name).write_text(textwrap.dedent(source))
    return [sys.executable, str(directory / name)]


def output_of(directory, source, **options):
    done = subprocess.run(script(directory, source), cwd=directory, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout
