"""A forked child is diagnosed by its own threads, not by what it remembers of its parent's."""

import subprocess

from tests.support.cli import python


def test_a_blocked_event_loop_in_a_forked_child_gets_its_verdict():
    program = """
        import asyncio, os, time, unhang

        async def naps(seconds):
            time.sleep(seconds)

        guard = unhang.Guard({}, "memory")
        asyncio.run(guard.acall("naps", naps, {"seconds": 0}))
        if os.fork() == 0:
            outcome = asyncio.run(guard.acall("naps", naps, {"seconds": 2.5}, budget=2))
            print(outcome.diagnosis.verdict, outcome.diagnosis.samples[0].threads[-1].tid == os.getpid(), flush=True)
            os._exit(0)
        os.wait()
    """
    assert subprocess.run(python(program), capture_output=True, text=True, timeout=60).stdout == "blocked True\n"
