"""A tool that waits for a child process."""

import os
import subprocess
import time

import psutil
import pytest

from tests.cutting.rig import Running
from tests.support.waiting import eventually


def read_a_line(command):
    with subprocess.Popen(command, shell=True, stdout=subprocess.PIPE) as child:
        return child.stdout.readline()


def retrying(command):
    for _ in range(3):
        subprocess.run(command, shell=True)


WAYS = {
    "run": lambda command: subprocess.run(command, shell=True),
    "output": lambda command: subprocess.run(command, shell=True, capture_output=True),
    "timeout": lambda command: subprocess.run(command, shell=True, timeout=600),
    "ignores SIGTERM": lambda command: subprocess.run(f"trap '' TERM; {command}", shell=True),
    "system": os.system,
    "pipe": read_a_line,
    "retrying": retrying,
}


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("way", WAYS)
def test_the_child_and_its_own_child_are_ended_and_no_other_is_started(way, tmp_path):
    (pids := tmp_path / "pids").touch()
    tool = Running(lambda: WAYS[way](f"sleep 100 & echo $! >> {pids}; wait"))
    grandchild = int(eventually(pids.read_text))
    [text] = tool.stop().ended().cuts
    assert text.startswith("killed its child ")
    eventually(lambda: is_gone(grandchild))
    assert pids.read_text().split() == [str(grandchild)]


def test_a_child_that_another_thread_started_is_left_alone():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        assert Running(child.wait).stop().is_spared("not started by this call")


def test_a_server_that_an_earlier_call_started_on_the_same_thread_is_left_alone():
    started = []

    def two_calls():
        server = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        time.sleep(0.05)
        started.append((server, time.monotonic()))
        with server:
            return server.stdout.readline()

    tool = Running(two_calls)
    server, tool.began = eventually(lambda: started)[0]
    assert tool.stop().is_spared("not started by this call")
    os.write(server.stdin.fileno(), b"alive\n")
    assert tool.ended().ending == b"alive\n"
