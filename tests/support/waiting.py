"""Waits for something to become true, in place of a guessed sleep."""

import asyncio
import time


def eventually(check, timeout=20):
    """The first true value of `check()`."""
    deadline = time.monotonic() + timeout
    while not (value := check()):
        assert time.monotonic() < deadline, f"still {value!r} after {timeout} s"
        time.sleep(0.01)
    return value


async def aeventually(check, timeout=20):
    return await asyncio.to_thread(eventually, check, timeout)
