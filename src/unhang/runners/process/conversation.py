"""One call in one worker: the conversation, and the races between its end, its deadline and the order to stop."""

import pickle
import threading
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any

from unhang.runners.context import CallContext
from unhang.runners.process.channel import READY
from unhang.runners.process.pool import EXIT_PATIENCE, Worker, pool
from unhang.runners.process.results import dumps_result
from unhang.system.workers import workers

CANCEL_PATIENCE = 1.0  # Seconds before SIGTERM, for a tool that watches for a cancel.
WITHDRAWN = ("withdrawn",)


class Conversation:
    def __init__(self, context: CallContext) -> None:
        self.worker: Worker | None = None  # None while the call is being pickled.
        self.sent = False
        self._context = context
        self._tool_heeds_cancel = False
        self._pauses: list[AbstractContextManager[None]] = []
        # Raced for by our thread, to send the call, and by the guard, to withdraw it: a withdrawn call never starts.
        self._unsent = threading.Lock()
        # Raced for by our thread, at the call's end, and by the order to stop, which must not kill a later call.
        self._undecided = threading.Lock()
        self._running = threading.Lock()
        self._running.acquire()

    def hold(self, worker: Worker, call: bytes, modules: set[str]) -> tuple[Any, ...] | None:
        """The call's last message, or None if the worker died. It is back in the pool, or gone, by then."""
        self.worker, message = worker, None
        try:
            if self._unsent.locked():  # Withdrawn before it had a worker, which `withdraw` could not see to.
                self._let_start(worker)
            self._context.on_cancel(partial(self._stop, worker))
            message = self._exchange(worker, call, modules)
        except (EOFError, OSError):
            pass
        finally:
            self._unsent.acquire(blocking=False)
            while self._pauses:  # A worker that dies in a pause must not leave the clock stopped for the retry.
                self._try("resume")
            self._running.release()
            if not self._undecided.acquire(blocking=False):
                worker.end()
            elif message is None:
                worker.end(EXIT_PATIENCE)  # Its own exit code says more than our SIGTERM would.
            else:
                pool.give_back(worker)
        return message

    def withdraw(self) -> bool:
        if not self._unsent.acquire(blocking=False):
            return False
        if self.worker:
            self._let_start(self.worker)
        return True

    def _let_start(self, worker: Worker) -> None:
        """The worker is left to finish starting, or a budget shorter than a start would never find a warm one."""
        if not pool.keep_starting(worker):
            workers.submit(partial(self._stop, worker))  # If no thread is to be had, it starts after all.

    def _stop(self, worker: Worker) -> None:
        if not self._undecided.acquire(blocking=False):
            return
        # Any other tool would only use the time to do what its caller has given up on.
        if self._tool_heeds_cancel:
            worker.ask_to_stop()
            if self._running.acquire(timeout=CANCEL_PATIENCE):
                return
        worker.tree.stop()
        worker.hang_up()

    def _exchange(self, worker: Worker, call: bytes, modules: set[str]) -> tuple[Any, ...]:
        if (reply := worker.prepare(modules)) != READY:
            return reply
        if not self._unsent.acquire(blocking=False):
            return WITHDRAWN
        self.sent = True
        worker.send_order(call)
        while (message := worker.channel.receive())[0] == "question":
            worker.channel.send(*self._try(*message[1:]))
        return message

    def _try(self, *question: Any) -> tuple[bytes | None, object]:
        try:
            return None, self._answer(*question)
        except Exception as error:
            return dumps_result(error.with_traceback(None)), None

    def _answer(self, *question: Any) -> object:
        """What the tool asks of `unhang.current()`."""
        context = self._context
        match question:
            case ("heeds_cancel",):
                self._tool_heeds_cancel = True
                return context.cancelled
            case "progress", note, pickled:
                so_far = None
                with suppress(Exception):  # The progress still counts.
                    so_far = pickle.loads(pickled)
                context.progress(note, so_far)
            case "pause", limit:
                (pause := context.paused(limit)).__enter__()
                self._pauses.append(pause)
            case ("resume",):
                self._pauses.pop().__exit__(None, None, None)
            case "secrets", more:
                context._share_secrets(more)
                return context._secrets
            case (method,):
                return getattr(context, method)()
        return None
