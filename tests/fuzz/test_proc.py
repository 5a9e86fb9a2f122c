"""A program chooses some of what the kernel writes in /proc. Whatever it chooses, the rest is read rightly."""

import os
import socket
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.cli import python
from unhang.diagnosis.processes import sample_trees
from unhang.diagnosis.procfs import Proc
from unhang.diagnosis.sockets import SocketTable
from unhang.system import processes

RENAMES_ITSELF = """
    import sys
    for line in sys.stdin:
        with open("/proc/self/comm", "wb") as name:
            name.write(bytes.fromhex(line))
        print(flush=True)
"""
PIECES = [b") Z 1 ", b"(", b"\n", b"\r", b"\nState:\tZ", b"\nPPid:\t1", b" 7", b"\x1b[2J", b"\\", b"\xff"]
hostile = st.lists(st.sampled_from(PIECES) | st.binary(min_size=1, max_size=2), min_size=1, max_size=8).map(b"".join)


@pytest.fixture(scope="module")
def child():
    with subprocess.Popen(python(RENAMES_ITSELF), stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        yield process


@given(hostile)
def test_no_name_of_a_process_shifts_a_field(child, name):
    before = processes.look_at(child.pid)
    child.stdin.write(name.hex().encode() + b"\n")
    child.stdout.readline()
    [thread] = sample_trees([child.pid], SocketTable())
    assert (thread.parent, thread.reaped_cpu, thread.name.isprintable()) == (os.getpid(), 0, True)
    assert processes.look_at(child.pid) == before
    assert (before.parent, before.dead) == (os.getpid(), False)


@given(hostile)
def test_no_name_of_a_socket_hides_another_socket(name):
    with socket.socket(socket.AF_UNIX) as odd, socket.socket(socket.AF_UNIX) as plain:
        odd.bind(b"\0%d%b" % (os.getpid(), name))
        plain.bind(f"\0plain-{os.getpid()}")
        plain.listen()
        found = SocketTable().find(Proc(os.getpid()), plain.fileno(), os.fstat(plain.fileno()).st_ino)
    assert (found.address, found.listening) == (f"@plain-{os.getpid()}", True)
