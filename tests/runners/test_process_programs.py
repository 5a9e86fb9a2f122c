"""Process isolation in whole programs, written as people write them."""

import subprocess

import pytest

from tests.runners.processes import assert_all_end, output_of, pids_in, script

TOOLS = """
    import os, threading, unhang
    guard = unhang.Guard()

    @guard.tool(effect="read")
    def double(n):
        return 2 * n, os.getpid()

    @guard.tool(isolation="process", budget=60, grace=100)
    def outer(n):
        value, pid = double(n)
        inner = guard.call("inner", lambda: unhang.current().remaining(), {}, budget=600)
        return value, pid == os.getpid(), 60 < inner.value <= 160, guard.shell("echo hi").value.stdout
"""


def test_a_script_with_no_main_check_runs_once_and_keeps_its_stdin(tmp_path):
    source = """
        import dataclasses, sys, unhang
        print("top", flush=True)

        @dataclasses.dataclass
        class Box:
            text: str

        @unhang.Guard().tool(isolation="process", budget=60)
        def read(box):
            print("from the worker")
            return Box(box.text + sys.stdin.read())

        print(read(Box("empty")) == Box("empty"), sys.stdin.read())
    """
    assert output_of(tmp_path, source, input="mine") == "top\nfrom the worker\nTrue mine\n"


@pytest.mark.parametrize("place", ["script", "module"])
def test_a_tool_may_use_the_guard_and_other_guarded_tools(tmp_path, place):
    script(tmp_path, TOOLS, "tools.py")
    source = (TOOLS if place == "script" else "    from tools import outer\n") + "    print(outer(2))"
    assert output_of(tmp_path, source) == "(4, True, True, 'hi\\n')\n"


def test_a_nested_write_stays_in_its_agents_scope(tmp_path):
    source = """
        import unhang
        guard = unhang.Guard()

        def send():
            return guard.shell("kill -KILL $$").reason

        for tenant in "aab":
            with guard.agent("bot", run="one", scope=tenant):
                print(guard.call("send", send, {}, isolation="process", budget=60).unwrap())
    """
    assert output_of(tmp_path, source).split() == ["crashed", "unsafe_repeat", "crashed"]


def test_a_modules_own_state_is_made_in_the_worker_and_stays_warm(tmp_path):
    module = """
        import threading, unhang
        lock, seen = threading.Lock(), []

        @unhang.Guard().tool(isolation="process", budget=60)
        def remember(item):
            with lock:
                seen.append(item)
            return seen
    """
    script(tmp_path, module, "tools.py")
    assert output_of(tmp_path, "import tools; tools.remember(1); print(tools.remember(2), tools.seen)") == "[1, 2] []\n"


def test_a_module_that_the_worker_cannot_or_must_not_import_goes_by_value(tmp_path):
    module = """
        import unhang
        print("imported", flush=True)

        def answer():
            return 42

        def ask():
            print(unhang.Guard().call("answer", answer, {}, isolation="process", budget=60).unwrap(), flush=True)
    """
    (tmp_path / "plugins").mkdir()
    script(tmp_path / "plugins", module, "plugin.py")
    script(tmp_path, module + "    ask()", "eager.py")
    source = """
        import importlib.util, sys
        import eager
        eager.ask()
        spec = importlib.util.spec_from_file_location("plugin", "plugins/plugin.py")
        plugin = sys.modules["plugin"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(plugin)
        plugin.ask()
    """
    assert output_of(tmp_path, source).split() == ["imported", "42", "42", "imported", "42"]


def test_a_forked_child_gets_workers_of_its_own(tmp_path):
    source = """
        import os, sys, unhang
        worker = unhang.Guard().tool(isolation="process", budget=60)(lambda: os.getpid())
        first = worker()
        if os.fork() == 0:
            sys.exit(worker() == first)
        print(os.wait()[1], worker() == first)
    """
    assert output_of(tmp_path, source) == "0 True\n"


@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_workers_and_their_children_do_not_outlive_the_program(tmp_path, ending):
    source = """
        import os, re, subprocess, sys, threading, unhang
        guard = unhang.Guard()

        def settle(hang):
            child = subprocess.Popen(["sleep", "300"], start_new_session=True)
            with open("pids", "a") as file:
                print(os.getpid(), child.pid, file=file)
            if hang:
                re.match(r"(a+)+$", "a" * 64 + "b")

        def call(hang):
            guard.call("settle", settle, {"hang": hang}, isolation="process", budget=300)

        threading.Thread(target=call, args=[True], daemon=True).start()
        call(False)
        sys.stdin.read()
    """
    with subprocess.Popen(script(tmp_path, source), cwd=tmp_path, stdin=subprocess.PIPE) as program:
        pids = pids_in(tmp_path / "pids", 4)
        if ending == "kill":
            program.kill()
    assert_all_end(pids)
