import os
import signal
import subprocess

import psutil
import pytest

from tests.runners.processes import ESCAPIST_COUNT, ESCAPISTS, alive, assert_all_end, kill, pids_in, script
from tests.support.waiting import eventually
from unhang.runners import sweep
from unhang.runners.tree import Tree
from unhang.system.processes import clock

OWNER = f"""
    import os, sys, threading, time
    from unhang.runners.tree import Tree

    # From a thread that ends, which is when PR_SET_PDEATHSIG would fire.
    starter = threading.Thread(target=lambda: Tree({ESCAPISTS + "wait"!r}, shell=True))
    starter.start()
    starter.join()
    Tree("echo $$ > released; exec sleep 300", shell=True).release()
    if os.fork() == 0:
        with open("forked", "w") as file:
            file.write(str(os.getpid()))
    time.sleep(300)
"""


def test_stop_ends_every_descendant_and_nobody_else(tmp_path):
    bystander = Tree(["sleep", "300"])
    tree = Tree(ESCAPISTS + "wait", shell=True, cwd=tmp_path)
    pids = pids_in(tmp_path / "pids", ESCAPIST_COUNT)
    tree.stop(patience=0.1)
    survivors = list(filter(alive, pids))
    kill(survivors)
    assert (survivors, bystander.process.poll()) == ([], None)
    assert tree.process.returncode == -signal.SIGTERM
    bystander.stop()


def test_sigterm_comes_first_even_for_a_suspended_process(tmp_path):
    tree = Tree("trap 'echo bye > said; exit' TERM; kill -STOP $$", shell=True, cwd=tmp_path)
    eventually(lambda: psutil.Process(tree.process.pid).status() == psutil.STATUS_STOPPED)
    tree.stop(patience=20)
    assert (tmp_path / "said").read_text() == "bye\n"


def test_a_tree_dies_with_a_killed_owner_but_a_released_one_does_not(tmp_path):
    with subprocess.Popen(script(tmp_path, OWNER), cwd=tmp_path) as owner:
        pids = pids_in(tmp_path / "pids", ESCAPIST_COUNT)
        others = pids_in(tmp_path / "released") + pids_in(tmp_path / "forked")
        assert all(map(alive, pids))
        owner.kill()
    try:
        assert_all_end(pids)
        assert all(map(alive, others))
    finally:
        kill(others)


def test_a_stranger_who_got_the_roots_pid_is_left_alone():
    with subprocess.Popen(["sleep", "300"], start_new_session=True) as stranger:
        long_ago = clock() - 10
        sweep.stop([sweep.Family("UNHANG_TREE_NONE", long_ago, stranger.pid, long_ago)], patience=0)
        assert stranger.poll() is None
        stranger.kill()


def test_a_start_that_fails_leaves_no_descriptor():
    Tree(["true"]).stop()
    before = set(os.listdir("/proc/self/fd"))
    with pytest.raises(FileNotFoundError):
        Tree(["no-such-program"], stdout=subprocess.PIPE)
    assert set(os.listdir("/proc/self/fd")) <= before
