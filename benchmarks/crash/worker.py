"""A program that uses the library. It makes the calls that it is sent, and reports what each was told.

Usage: python -m benchmarks.crash.worker LEDGER [HOST]
"""

import asyncio
import logging
import os
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from contextvars import ContextVar
from functools import partial

import msgspec

import unhang
from benchmarks.crash import drivers, stdio
from benchmarks.crash.history import Answer, Call, Fate
from benchmarks.crash.ledger import CommitReplyLost, Ledger
from unhang.system import owner

MOST_SYNC_CALLERS = 2000
HIDDEN_FOR = 4.0
SABOTAGE = os.environ.get("CRASH_SABOTAGE")
on_tool_end = ContextVar("on_tool_end", default=lambda: None)


class Worker:
    def __init__(self, guard, ledger):
        self._guard, self._ledger = guard, ledger
        self._threads = ThreadPoolExecutor(MOST_SYNC_CALLERS)

    async def handle(self, line):
        """A second call is a repeat, made with no pause if the first invites one."""
        for call in msgspec.json.decode(line, type=list[Call]):
            answer = await self._call(call)
            stdio.send((call.number, answer))
            if not answer.invites_repeat:
                return

    async def _call(self, call):
        policy = {"verify": self._verify} if call.tool == "verified" else {}
        if call.has_id and SABOTAGE != "no-call-id":
            policy["call_id"] = f"task-{call.operation}"
        run = self._guard.agent("client", run=f"operation-{call.operation}") if call.named_run else None
        began = time.monotonic()
        try:
            with run or nullcontext():
                outcome = await self._start(call, run, policy)
        except asyncio.CancelledError:
            return Answer("cancelled", began=began, ended=time.monotonic())
        except Exception:
            traceback.print_exc()
            return Answer("raised", began=began, ended=time.monotonic())
        # A replay in another process is given the result as text.
        receipt = int(outcome.value) if str(outcome.value).isdigit() else None
        return Answer(outcome.status, outcome.reason, outcome.id, receipt, began=began, ended=time.monotonic())

    def _start(self, call, run, policy):
        """The caller is a thread, which only its run can cancel, or a task."""
        loop = asyncio.get_running_loop()

        def cancel_soon():
            cancel = run.cancel if call.style == "sync" else caller.cancel
            loop.call_later(call.cancel.after, cancel)

        aimed = call.cancel and call.cancel.aimed
        on_tool_end.set(partial(loop.call_soon_threadsafe, cancel_soon) if aimed else lambda: None)
        tool = self._awrite if call.style == "task" else self._write
        if call.style == "sync":
            caller = loop.create_task(asyncio.to_thread(self._guard.call, call.tool, tool, call.arguments(), **policy))
        else:
            caller = loop.create_task(self._guard.acall(call.tool, tool, call.arguments(), **policy))
        if call.cancel and not aimed:
            cancel_soon()
        return caller

    def _write(self, operation, call, fate, expires, once=None):
        try:
            if SABOTAGE == "hidden-work" and Fate(*fate).before:
                threading.Timer(HIDDEN_FOR, self._ledger.write, (operation, call, (), expires, once)).start()
                raise TimeoutError
            return self._ledger.write(operation, call, fate, expires, once)
        except CommitReplyLost:
            pass  # Outside this block, so that the driver's error is all that the guard has to go by.
        finally:
            on_tool_end.get()()
        return _report_lost_commit(call)

    async def _awrite(self, operation, call, fate, expires, once=None):
        try:
            return await self._ledger.awrite(operation, call, fate, expires, once)
        except CommitReplyLost:
            pass
        finally:
            on_tool_end.get()()
        return _report_lost_commit(call)

    async def _verify(self, arguments):
        """Its answer is true when it is read, and may be stale when it comes."""
        happened = await self._ledger.has(arguments["operation"])
        await asyncio.sleep(arguments["call"] % 4 * 0.03)
        return happened

    async def serve(self):
        asyncio.get_running_loop().set_default_executor(self._threads)
        stdio.send("ready")
        await stdio.serve(self.handle)


def _report_lost_commit(call):
    if SABOTAGE == "mute-errors":
        raise RuntimeError("The order was not saved.")
    return drivers.report_lost_commit(call)


def main(ledger, host=None):
    if host:  # As if it ran there: nobody else can see whether it is alive.
        assert callable(owner._place)
        owner._place = lambda: f"{host}||"
    sys.setswitchinterval(0.0002)  # Threads then take turns at many more points.
    logging.getLogger("unhang").setLevel(logging.ERROR)
    with unhang.Guard() as guard:
        asyncio.run(Worker(guard, Ledger(ledger)).serve())


if __name__ == "__main__":
    main(*sys.argv[1:])
