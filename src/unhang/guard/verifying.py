"""Asks a tool's `verify` whether an earlier call took effect."""

import logging
import queue
import time
from collections.abc import Awaitable
from inspect import isawaitable
from typing import TYPE_CHECKING

from unhang.core.redaction import describe_error, printable
from unhang.guard.gates import Key
from unhang.system.workers import workers

if TYPE_CHECKING:
    from unhang.guard.call import Call

LONGEST_WAIT = 60.0

log = logging.getLogger("unhang")


def ask_verify(call: "Call", gate: Key) -> bool | None:
    """It gets half of the time that is left, so that the tool can still run after a "no". None means "cannot tell"."""
    engine = call.engine
    patience = min(max(call.deadline() - time.monotonic(), 0.0) / 2, LONGEST_WAIT)
    answers: queue.SimpleQueue[object] = queue.SimpleQueue()
    checks = (f"{gate[0]} verify", *gate[1:])  # Checks that hang are counted, and limited, as calls are.

    def check() -> None:
        try:
            answers.put(call.context.copy().run(_answer, call, patience))
        except BaseException as error:
            answers.put(None)
            problem = printable(describe_error(error, call.secrets))
            log.warning("The verify function of %s raised %s", call.flight.record.tool, problem)
        finally:
            with engine.lock:
                engine.gates.release(checks)

    with engine.lock:
        if engine.gates.abandoned[checks] >= call.policy.max_abandoned:
            return None
        try:
            workers.submit(check)
        except RuntimeError:
            return None
        engine.gates.abandoned[checks] += 1
    try:
        answer = answers.get(timeout=patience)
    except queue.Empty:
        return None
    return answer if isinstance(answer, bool) else None


def _answer(call: "Call", patience: float) -> object:
    assert call.policy.verify is not None
    answer = call.policy.verify(dict(call.work.arguments))
    if not isawaitable(answer):
        return answer
    import asyncio

    async def wait(awaitable: Awaitable[object]) -> object:
        return await asyncio.wait_for(awaitable, patience)

    if call.loop is None:
        return asyncio.run(wait(answer))
    return asyncio.run_coroutine_threadsafe(wait(answer), call.loop).result(patience + 1)
