"""`unhang diagnose` and `unhang.diagnose`, on programs that were started without us."""

import json
import os
import pty
import signal
import subprocess
import sys

import psutil
import pytest

from benchmarks import hangs
from tests.diagnosis.probing import conclusive
from tests.support.cli import UNHANG, json_lines, python, unhang
from tests.support.tools import need
from tests.support.waiting import eventually
from unhang import diagnose
from unhang.core.problems import UnhangError
from unhang.diagnosis import outside, processes, procfs, spy, text


def diagnosed(process, interval=0.15):
    return conclusive(lambda: diagnose(process.pid, interval))


@pytest.mark.parametrize("name", hangs.HANGS)
def test_each_real_hang_gets_its_verdict_and_its_line(name, stage, start):
    diagnosis = diagnosed(start(sys.executable, hangs.__file__, name, json.dumps(stage)))
    assert diagnosis.verdict == hangs.HANGS[name].verdict, diagnosis
    assert hangs.HANGS[name].waiting_on in (diagnosis.waiting_on or "")
    assert diagnosis.where.startswith("hangs.py:")


@pytest.mark.parametrize(
    ("script", "verdict", "waiting_on"),
    [
        ("read line", "blocked", "pipe stdin"),
        ("sleep 3600 | cat | cat", "blocked", "(sleep 3600)"),
        ("while :; do sleep 0.1; done", "polling", "child"),
        ("while :; do sh -c 'i=0; while [ $i -lt 5000 ]; do i=$((i+1)); done'; done", "computing", ""),
    ],
)
def test_shell_scripts(script, verdict, waiting_on, start):
    diagnosis = diagnosed(start("sh", "-c", f"echo started; {script}"), 0.3)
    assert diagnosis.verdict == verdict, diagnosis
    assert waiting_on in (diagnosis.waiting_on or "")


@pytest.mark.parametrize(("server", "verdict"), [("silent", "blocked"), ("trickle", "transferring")])
def test_node(server, verdict, stage, start):
    source = f"require('net').connect({stage[server]}, '127.0.0.1', () => console.log('started')).resume()"
    diagnosis = diagnosed(start(need("node/bin/node"), "-e", source), 0.3)
    assert (diagnosis.verdict, diagnosis.waiting_on) == (verdict, f"socket 127.0.0.1:{stage[server]}")


def test_a_stopped_process_is_named_and_left_stopped(start):
    process = start(*python("print('started', flush=True)\nwhile True: pass"))
    process.send_signal(signal.SIGSTOP)
    eventually(lambda: psutil.Process(process.pid).status() == "stopped")
    diagnosis = diagnosed(process)
    assert diagnosis.verdict == "blocked"
    assert "stopped by SIGSTOP" in diagnosis.summary
    assert psutil.Process(process.pid).status() == "stopped"


@pytest.mark.parametrize(
    ("hold", "verdict"), [("re.match('(a+)+$', 'a' * 64 + 'b')", "computing"), ("PyDLL(None).sleep(3600)", "blocked")]
)
def test_a_thread_that_holds_the_gil_is_named(hold, verdict, start):
    source = f"""
        import re, threading, time
        from ctypes import PyDLL
        def hog():
            time.sleep(0.01)
            PyDLL(None).write(1, b"started\\n", 8)
            {hold}
        threading.Thread(target=threading.Event().wait).start()
        threading.Thread(target=hog).start()
        while True:
            time.sleep(0.001)
    """
    diagnosis = diagnosed(start(*python(source)), 0.3)
    assert diagnosis.verdict == verdict
    assert "holding the GIL" in diagnosis.summary
    assert diagnosis.where.endswith("in hog")


def test_a_background_heartbeat_does_not_hide_a_blocked_main_thread(start):
    source = """
        import sys, threading, time
        def beat():
            while True:
                time.sleep(0.03)
        threading.Thread(target=beat, name="heartbeat").start()
        print("started", flush=True)
        sys.stdin.read()
    """
    diagnosis = diagnosed(start(*python(source)))
    assert diagnosis.verdict == "blocked"
    assert [part.verdict for part in diagnosis.parts if part.name == "heartbeat"] == ["polling"]


def test_the_target_is_never_paused_or_woken(start):
    process = psutil.Process(start(*python("print('started', flush=True); import time; time.sleep(3600)")).pid)
    diagnosed(process)
    switches = process.num_ctx_switches()
    assert diagnosed(process).where == "<string>:1 in <module>"
    assert process.num_ctx_switches() == switches


def test_without_the_right_to_trace_the_kernels_wait_channel_serves(stage, start, monkeypatch):
    """Stands in for kernel.yama.ptrace_scope = 1."""
    read = procfs.Proc.read
    monkeypatch.setattr(procfs.Proc, "read", lambda proc, name: b"" if name.endswith("syscall") else read(proc, name))
    for name in ("silent_socket", "trickling_download", "held_lock", "full_pipe", "sleeping_child"):
        diagnosis = diagnosed(start(sys.executable, hangs.__file__, name, json.dumps(stage)))
        assert diagnosis.verdict == hangs.HANGS[name].verdict, diagnosis
        assert hangs.HANGS[name].waiting_on in diagnosis.waiting_on
        assert "ptrace_scope" in diagnosis.notes[0]


@pytest.mark.parametrize(
    ("script", "remedy"),
    [
        (None, "pip install"),
        ("echo 'Permission Denied: Try running again with elevated permissions' >&2; exit 1", "ptrace_scope"),
        ("exec sleep 60", "timed out"),
    ],
)
def test_without_stacks_there_is_still_a_verdict_and_a_remedy(script, remedy, start, tmp_path, monkeypatch):
    (program := tmp_path / "py-spy").write_text(f"#!/bin/sh\n{script}")
    program.chmod(0o755)
    monkeypatch.setattr(spy.shutil, "which", lambda *_, **__: script and str(program))
    monkeypatch.setattr(spy, "TIMEOUT", 0.2 if remedy == "timed out" else 30)
    diagnosis = diagnosed(start(*python("print('started', flush=True); input()")))
    assert diagnosis.verdict == "blocked"
    assert remedy in diagnosis.notes[0]


def test_children_are_found_on_a_kernel_that_does_not_list_them(stage, start, monkeypatch):
    monkeypatch.setattr(procfs, "LISTS_CHILDREN", False)
    assert diagnosed(start(sys.executable, hangs.__file__, "busy_child", json.dumps(stage))).verdict == "computing"


def test_a_huge_tree_is_cut(start):
    source = """
        import subprocess, threading
        children = [subprocess.Popen(["sleep", "3600"]) for _ in range(70)]
        for _ in range(300):
            threading.Thread(target=threading.Event().wait).start()
        print("started", flush=True)
    """
    parts = diagnose(start(*python(source)).pid, 0.02).parts
    assert (len(parts), len({part.pid for part in parts})) == (processes.MAX_THREADS, processes.MAX_PROCESSES)


def test_a_process_that_ends_meanwhile_is_inconclusive(start):
    process = start("sh", "-c", "echo started; read line")
    diagnosis = outside.observe(process.pid, 0.02, lambda: (process.kill(), process.wait()))
    assert diagnosis.verdict == "inconclusive"
    assert "ended" in diagnosis.summary


def test_the_command_prints_a_verdict_for_each_child_with_no_secret_or_escape(start):
    command = "sh -c 'echo started; read line' --password hunter2hunter2 '\x1b[2J[/red]'; :"
    process = start("sh", "-c", command)
    done = unhang("diagnose", process.pid, "--interval", "200ms")
    assert done.returncode == 0
    assert done.stdout.startswith(f"Process {process.pid}: blocked on pipe stdin in child ")
    assert done.stdout.count(" blocked ") == 3
    assert "hunter2" not in done.stdout
    assert "\x1b" not in done.stdout
    (printed,) = json_lines("diagnose", process.pid, "--interval", 0.2)
    assert (printed["verdict"], len(printed["samples"])) == ("blocked", 3)
    assert printed["waiting_on"] in printed["summary"]


def test_a_terminal_shows_progress(start):
    process = start("sh", "-c", "echo started; read line")
    screen, terminal = pty.openpty()
    command = [*UNHANG, "diagnose", str(process.pid), "--interval", "0.1", "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, env={**os.environ, "TERM": "xterm"})
    assert b"Sampling process" in os.read(screen, 65_536)
    assert json.loads(done.stdout)["samples"]
    os.close(screen)
    os.close(terminal)


@pytest.mark.parametrize("pid", [2**22 + 1, 0, -1, 10**30])
def test_a_missing_pid_is_a_clear_error(pid):
    with pytest.raises(UnhangError, match=f"There is no process {pid}. Look up"):
        diagnose(pid)


def test_the_command_prints_that_error_as_one_line():
    done = unhang("diagnose", 2**22 + 1)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)


def test_a_zombie_is_a_clear_error():
    with subprocess.Popen(["true"]) as zombie:
        eventually(lambda: psutil.Process(zombie.pid).status() == "zombie")
        with pytest.raises(UnhangError, match="has exited"):
            diagnose(zombie.pid)


def test_a_forbidden_pid_is_a_clear_error(start):
    # A process that is not dumpable is closed to its own user too. Root becomes nobody first.
    closed = start(*python("import ctypes; ctypes.CDLL(None).prctl(4, 0); print('started', flush=True); input()"))
    source = """
        import os, sys
        from unhang import diagnose
        if os.getuid() == 0:
            os.setuid(65534)
        diagnose(int(sys.argv[1]))
    """
    done = subprocess.run(python(source, closed.pid), capture_output=True, text=True)
    assert f"No permission to inspect process {closed.pid}. Run as" in done.stderr


@pytest.mark.parametrize("interval", [0, -1, 0.001, 3601, float("nan")])
def test_an_interval_out_of_range_is_a_clear_error(interval):
    with pytest.raises(UnhangError, match="20 ms to 1 h"):
        diagnose(os.getpid(), interval)


def test_a_long_command_is_cut_and_only_so_many_processes_get_stacks(start):
    source = """
        import os, time
        for _ in range(5):
            os.fork() or time.sleep(3600)
        print("started", flush=True)
        os.wait()
    """
    parts = diagnose(start(*python(source, "word " * 2000)).pid, 0.05).parts
    assert [len(part.name) <= text.MAX_TEXT for part in parts] == [True] * 6
    assert sum(part.where is not None for part in parts) == outside.MAX_SPIED
