"""What must never be cut: another call's connection, one that is shared, and one that still moves."""

import asyncio
import os
import re
import select
import smtplib
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing

import httpx
import pytest

from tests.cutting.rig import QUIET, Running
from tests.support.waiting import eventually
from unhang.core.targets import TaskTarget
from unhang.cutting import connections, interpreter, leash


def answers(connection):
    connection.sendall(b"GET")
    return connection.recv(100).endswith(b"ok")


def is_asleep_on_a_socket(tool):
    with open(f"/proc/self/task/{tool.target.native_id}/wchan") as file:
        return re.search("wait_woken|poll", file.read())


class Client:
    def __init__(self, address, timeout=None):
        self.connection, self.lock = socket.create_connection(address, timeout), threading.Lock()

    def read(self):
        return self.connection.recv(1)

    def ask(self):
        with self.lock:
            self.connection.sendall(b"hang")
            return self.connection.recv(1)

    def close(self):
        self.connection.close()


@pytest.mark.parametrize("timeout", [None, 600])
def test_a_descriptor_that_was_closed_and_reused_is_left_alone(timeout, server):
    """The tool still waits on the old socket, while its number and its attribute both lead to the new one."""
    with closing(Client(server.address, timeout)) as client, socket.create_connection(server.address) as healthy:
        tool, number = Running(client.read), client.connection.fileno()
        eventually(lambda: is_asleep_on_a_socket(tool))
        client.connection.close()
        client.connection = socket.socket(fileno=os.dup2(healthy.fileno(), number))
        assert tool.stop().is_spared("its socket was closed")
        assert answers(healthy)


def test_a_socket_on_which_another_thread_waits_is_left_alone(server):
    with socket.create_connection(server.address) as shared:
        tool, other = Running(lambda: shared.recv(1)), Running(lambda: shared.recv(1))
        eventually(lambda: is_asleep_on_a_socket(other))
        assert tool.stop().is_spared("another thread uses")


def test_a_connection_is_left_alone_while_another_thread_waits_for_its_turn_on_it(server):
    with closing(Client(server.address)) as client:
        tool = Running(client.ask)
        server.await_hung()
        other = Running(client.ask)
        other.await_lock()
        assert tool.stop().is_spared("another thread uses")
        assert other.runs


def test_other_users_of_the_same_pool_neither_prevent_the_cut_nor_feel_it(server):
    with httpx.Client(timeout=None, trust_env=False) as client:
        tool, other = (Running(lambda: client.get(server.url + "/hang")) for _ in range(2))
        server.await_hung(2)
        assert tool.stop().ended().cuts
        assert other.runs
        server.close()
        assert isinstance(other.ended().ending, httpx.TransportError)


def test_a_method_of_the_programs_own_object_does_not_count_as_sharing(serve):
    server, done = serve(lambda _: b"250 fine\r\n", b"220 hello\r\n"), threading.Event()

    class Agent:
        def __init__(self):
            self.mail = smtplib.SMTP(*server.address, local_hostname="here")

        def send(self):
            self.mail.docmd("hang")

        def run(self):
            done.wait()

    agent = Agent()
    Running(agent.run)
    assert Running(agent.send).stop().ended().cuts
    done.set()


def test_an_http2_connection_is_never_cut(serve):
    server = serve(lambda _: None)
    with httpx.Client(http1=False, http2=True, timeout=None, trust_env=False) as client:
        assert Running(lambda: client.get(server.url)).stop().is_spared("HTTP/2")


@pytest.mark.parametrize("family", ["tcp", "unix"])
def test_a_download_that_still_moves_is_cut_only_once_it_stalls(family, server):
    with socket.create_connection(server.address) if family == "tcp" else (pair := socket.socketpair())[0] as ours:
        theirs = eventually(lambda: server.connections)[0] if family == "tcp" else pair[1]

        def download():
            while ours.recv(1):
                pass

        with subprocess.Popen(["sh", "-c", "while printf x; do sleep 0.01; done"], stdout=theirs) as sender:
            tool = Running(download).stop(quiet=1)
            eventually(lambda: tool.reasons or tool.cuts)
            cuts_while_moving = list(tool.cuts)
            sender.kill()
        assert (cuts_while_moving, len(tool.ended().cuts)) == ([], 1)
        theirs.close()


def test_a_wait_on_several_sockets_and_a_listener_are_left_alone(server):
    one, two = (socket.create_connection(server.address) for _ in range(2))
    with one, two, socket.create_server(("127.0.0.1", 0)) as listener:
        assert Running(lambda: select.select([one, two], [], [])).stop().is_spared("no socket")
        accepting = Running(listener.accept).stop()
        assert accepting.is_spared("no connection to a server")
        socket.create_connection(listener.getsockname()).close()
        accepting.ended().ending[0].close()


def test_a_tool_that_is_spared_is_neither_held_nor_muted(server):
    release = threading.Event()
    with socket.create_connection(server.address) as connection:
        tool = Running(lambda: release.wait() and answers(connection), then=sys.getprofile).stop()
        assert tool.is_spared("no socket, child process or query")
        release.set()
        assert (tool.ended().ending, tool.next_result) == (True, None)


@pytest.mark.parametrize("moment", ["before the hold", "under the hold", "at the cut"])
def test_a_call_that_ends_at_that_very_moment_leaves_the_next_call_on_its_thread_unharmed(moment, server, monkeypatch):
    """The answer is sent from inside the cut, which then gives the thread ample time to go on to the next call."""
    owner, name = {
        "before the hold": (leash.Leash, "held"),
        "under the hold": (leash.Leash, "has_not_moved"),
        "at the cut": (connections.Connection, "cut"),
    }[moment]
    step = getattr(owner, name)

    def answer_first(*args, **options):
        monkeypatch.setattr(owner, name, step)
        server.connections[-1].sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nlate")
        time.sleep(0.3)
        return step(*args, **options)

    with httpx.Client(limits=httpx.Limits(max_connections=1), timeout=None, trust_env=False) as client:
        tool = Running(lambda: client.get(server.url + "/hang"), then=lambda: client.get(server.url + "/hang"))
        server.await_hung()
        monkeypatch.setattr(owner, name, answer_first)
        tool.stop()
        server.await_hung(2)
        time.sleep(0.3 + 4 * QUIET)
        server.connections[-1].sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nnext")
        assert tool.ended().next_result.text == "next"
    # Once its socket is shut down, it must not get its answer: its client would take the connection for a sound one.
    assert type(tool.ending) is leash.Cut if moment == "at the cut" else tool.ending.text == "late"
    assert len(tool.cuts) == (moment == "at the cut")


def test_the_hold_undoes_no_assignment_that_another_thread_makes_meanwhile(server, monkeypatch):
    count, cut = 0, connections.Connection.cut

    def cut_and_count(*args, **options):
        nonlocal count
        text = cut(*args, **options)
        time.sleep(0.2)
        count += 1
        return text

    class Reader:
        def read(self):
            return connection.recv(1), count

    monkeypatch.setattr(connections.Connection, "cut", cut_and_count)
    with socket.create_connection(server.address) as connection:
        Running(Reader().read).stop().ended()
    assert count == 1


def test_a_task_that_blocks_its_loop_is_cut_and_the_other_tasks_may_send(server):
    tasks = []

    async def careless():
        first.recv(1)
        await asyncio.sleep(0.1)
        first.send(b"hang")

    async def neighbour():
        return answers(second)

    async def main():
        tasks.extend(map(asyncio.create_task, (careless(), neighbour())))
        return await asyncio.gather(*tasks, return_exceptions=True)

    with socket.create_connection(server.address) as first, socket.create_connection(server.address) as second:
        tool = Running(lambda: asyncio.run(main()))
        tool.target = TaskTarget(eventually(lambda: tasks)[0], tool.target)
        stopped, answered = tool.stop().ended().ending
    assert (type(stopped), answered) == (leash.Cut, True)


def test_where_the_platform_gives_too_little_nothing_is_cut_and_that_is_said(server, monkeypatch):
    monkeypatch.setattr(interpreter.procfs, "AVAILABLE", False)
    monkeypatch.setattr(interpreter, "lacking", interpreter.lacking.__wrapped__)
    with socket.create_connection(server.address) as connection:
        assert Running(lambda: connection.recv(1)).stop().is_spared("not cut: that needs Linux")
