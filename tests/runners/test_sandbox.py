"""In a PID namespace of its own under the /proc of the one outside, as in some hosts' sandboxes."""

import subprocess

import pytest

from tests.runners.processes import script
from tests.support.tools import need

PROGRAM = """
    import os, subprocess, sys, time, unhang
    from unhang.system import owner

    signalled = []
    sys.addaudithook(lambda event, args: event.startswith("os.kill") and args[1] and signalled.append(args[0]))
    bystanders = [subprocess.Popen(["sleep", "300"]) for _ in range(2)]
    guard = unhang.Guard()
    guard.call("open the journal", int, budget=60)

    command = "echo $$ > root; trap '' TERM; sleep 300 & echo $! > child; wait"
    outcome = guard.shell(command, budget=2)
    guard.close()
    root, child = (int(open(name).read()) for name in ("root", "child"))
    give_up = time.monotonic() + 30
    while time.monotonic() < give_up and subprocess.call(f"kill -0 {child} 2> /dev/null", shell=True) == 0:
        time.sleep(0.05)
    assert time.monotonic() < give_up
    assert {abs(pid) for pid in signalled} == {root}, signalled
    assert [each.poll() for each in bystanders] == [None] * 2

    me = owner.this_process()
    place = me.rsplit("|", 2)[0]
    assert owner.is_alive(me)
    assert owner.is_alive(f"{place}|{bystanders[0].pid}|1") is None
    try:
        unhang.diagnose(bystanders[0].pid)
    except unhang.UnhangError as error:
        print(outcome.reason, outcome.diagnosis.verdict, error)
"""


@pytest.mark.parametrize("proc", ["true", "mount -t tmpfs none /proc"], ids=["foreign", "empty"])
def test_only_the_commands_own_group_is_signalled(tmp_path, proc):
    sandbox = [need("unshare"), "--map-root-user", "--mount", "--pid", "--fork", "--kill-child"]
    if subprocess.call([*sandbox, "true"]):
        pytest.skip("this machine gives us no namespaces")
    command = [*sandbox, "sh", "-c", f'{proc} && exec "$@"', "sh", *script(tmp_path, PROGRAM)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    assert done.stdout.startswith("deadline inconclusive /proc does not show")
