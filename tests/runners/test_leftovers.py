"""The benchmarks do this with 1,000 calls of each kind."""

from tests.runners.processes import output_of, pids_in

PROGRAM = """
    import os, subprocess, threading, time
    from concurrent.futures import ThreadPoolExecutor
    import psutil, unhang, unhang.runners.process.pool, unhang.system.workers

    unhang.system.workers.IDLE_SECONDS = unhang.runners.process.pool.IDLE_SECONDS = 0.05
    guard = unhang.Guard(journal="memory")
    ESCAPE = "(setsid sh -c 'echo $$ >> pids; exec sleep 300' &); sleep 300"

    def time_out(number):
        if number % 8:
            return guard.shell(ESCAPE, input=str(number), budget=0.3).reason
        hang = lambda number: subprocess.call(ESCAPE, shell=True)
        return guard.call("hang", hang, {"number": number}, isolation="process", budget=0.7, grace=0).reason

    def census_after(numbers):
        with ThreadPoolExecutor(4) as callers:
            assert set(callers.map(time_out, numbers)) <= {"deadline", "no_time_left"}
        me, give_up = psutil.Process(), time.monotonic() + 30
        while time.monotonic() < give_up and (
            me.children() or any(thread.name == "unhang-worker" for thread in threading.enumerate())
        ):
            time.sleep(0.05)
        return len(me.children()), me.num_fds(), sorted(thread.name for thread in threading.enumerate())

    # The first round has enough timeouts to hold an alert back, which keeps the thread for alerts waiting.
    before, after = census_after(range(8)), census_after(range(8, 28))
    assert after[0] == 0 and after[1] <= before[1] and after[2] == before[2], (before, after)
    orphans = [each for each in psutil.process_iter(["cwd", "pid"]) if each.info["cwd"] == os.getcwd()]
    assert orphans == [psutil.Process()], orphans
"""


def test_timeouts_leave_no_process_zombie_descriptor_or_thread(tmp_path):
    output_of(tmp_path, PROGRAM)
    assert len(pids_in(tmp_path / "pids")) > 1
