"""The cases. Each raises `Failed`, or hangs, if the library does not cope.

Usage: python -m benchmarks.comparison.cases CASE LIBRARY WAY, in an empty directory. It prints one line.
"""

import asyncio
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.comparison import tools
from benchmarks.comparison.contenders import LIBRARIES, NoResult

BUDGET, SLACK = 1.0, 1.0
STARTING = 10.0


class Failed(Exception):
    pass


async def comes_back(call, tool, budget=BUDGET, effect="read"):
    started = time.monotonic()
    with suppress(NoResult):
        await call(tool, budget, effect)
    if time.monotonic() - started > budget + SLACK:
        raise Failed("late")


async def sleep(call):
    await comes_back(call, tools.sleep)


async def silent_socket(call):
    await comes_back(call, tools.read_silent_socket)


async def spin(call):
    await comes_back(call, tools.spin)


async def spin_is_stopped(call):
    await spin(call)
    await asyncio.sleep(SLACK)
    last_lap = os.stat("laps").st_mtime_ns
    await asyncio.sleep(SLACK / 2)
    if os.stat("laps").st_mtime_ns != last_lap:
        raise Failed("spins on")


async def regex_holds_the_gil(call):
    await comes_back(call, tools.backtrack)


async def swallowed_cancel(call):
    await comes_back(call, tools.swallow_cancel if call.is_async else tools.swallow_cancel_in_own_loop)


async def healthy_after_twenty_hangs(call):
    for _ in range(20):
        await comes_back(call, tools.sleep, budget=0.1)
    try:
        await call(tools.healthy, BUDGET)
    except NoResult:
        raise Failed("never runs") from None


async def pool_comes_back(call):
    for _ in range(tools.CONNECTIONS):
        await comes_back(call, tools.hang_on_a_pooled_connection, budget=0.3)
    await asyncio.sleep(2 * SLACK)
    try:
        await call(tools.take_a_pooled_connection, BUDGET)
    except NoResult:
        raise Failed("stays empty") from None


async def grandchild_is_stopped(call):
    await comes_back(call, tools.start_grandchild)
    await asyncio.sleep(2 * SLACK)
    with suppress(psutil.NoSuchProcess):
        if psutil.Process(int(Path("grandchild").read_text())).status() != psutil.STATUS_ZOMBIE:
            raise Failed("leaks")


async def exit_while_hanging(call):
    """Only this case lets its process wind down in the usual way."""
    await sleep(call)


async def own_timeout_error(call):
    try:
        await call(tools.time_out_by_itself, BUDGET)
    except TimeoutError as error:
        if str(error) == "the tool's own":
            return
    except NoResult:
        pass
    raise Failed("mistaken")


async def pay(call):
    await comes_back(call, tools.pay_and_hang, effect="write")


async def repeat_after_timeout(call):
    await pay(call)
    await _repeat(call)


async def repeat_after_crash(call):
    first = subprocess.Popen([sys.executable, "-m", __spec__.name, "pay", *sys.argv[2:]], stdout=subprocess.DEVNULL)
    while not (Path("payments").exists() and Path("payments").read_text()):
        await asyncio.sleep(0.01)
    first.kill()
    assert first.wait() == -signal.SIGKILL
    await _repeat(call)


async def _repeat(call):
    await pay(call)
    if Path("payments").read_text() != "paid\n":
        raise Failed("pays twice")


async def main(case, library, way):
    async with LIBRARIES[library][way]() as call:
        call.is_async = way == "task"
        await call(tools.healthy_async if call.is_async else tools.healthy, STARTING)  # Pools start their workers.
        try:
            print(await globals()[case](call) or "yes", flush=True)
        except Failed as failure:
            print(failure, flush=True)
        if case != "exit_while_hanging":
            os._exit(0)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
