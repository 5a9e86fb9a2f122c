"""One call in one worker: the conversation, and the races between its end, its deadline and the order to stop."""

import threading
from contextlib import suppress
from typing import Any

from unhang.runners.context import CallContext
from unhang.runners.process.channel import READY
from unhang.runners.process.pool import EXIT_PATIENCE, Worker, pool
from unhang.runners.process.questions import QUESTIONS, Questions
from unhang.system.workers import workers

CANCEL_PATIENCE = 1.0  # Seconds before SIGTERM, for a tool that watches for a cancel.
WITHDRAWN = ("withdrawn",)


class Attempt:
    def __init__(self, worker: Worker, context: CallContext) -> None:
        self.worker = worker
        self.sent = False
        self._questions = Questions(context)
        # Taken by the sending of the call or by its withdrawal, so a call reported as not started never starts.
        self._unsent = threading.Lock()
        # Taken by the call's end or by the order to stop, so a late order never kills the worker's next call.
        self._undecided = threading.Lock()
        self._running = threading.Lock()
        self._running.acquire()

    def converse(self, call: bytes, modules: set[str]) -> tuple[Any, ...] | None:
        """The call's last message, or None if the worker died. It is back in the pool, or gone, by then."""
        message = None
        try:
            message = self._exchange(call, modules)
        except (EOFError, OSError):
            pass
        finally:
            self._unsent.acquire(blocking=False)
            self._questions.close()
            self._running.release()
            if not self._undecided.acquire(blocking=False):
                self.worker.end()
            elif message is None:
                self.worker.end(EXIT_PATIENCE)  # Its own exit code says more than our SIGTERM would.
            else:
                pool.give_back(self.worker)
        return message

    def withdraw(self) -> bool:
        """The worker is left to finish starting, or a budget shorter than a start would never find a warm one."""
        if not self._unsent.acquire(blocking=False):
            return False
        if not pool.keep_starting(self.worker):
            with suppress(RuntimeError):  # No thread is to be had, so it starts after all.
                workers.submit(self.stop)
        return True

    def stop(self) -> None:
        if not self._undecided.acquire(blocking=False):
            return
        # Any other tool would only use the time to do what its caller has given up on.
        if self._questions.tool_heeds_cancel:
            self.worker.ask_to_stop()
            if self._running.acquire(timeout=CANCEL_PATIENCE):
                return
        self.worker.tree.stop()
        self.worker.hang_up()

    def _exchange(self, call: bytes, modules: set[str]) -> tuple[Any, ...]:
        if (reply := self.worker.prepare(modules)) != READY:
            return reply
        if not self._unsent.acquire(blocking=False):
            return WITHDRAWN
        self.sent = True
        self.worker.send_order(call)
        channel = self.worker.channel
        while (message := channel.receive())[0] in QUESTIONS:
            channel.send(*self._questions.answer(*message))
        return message
