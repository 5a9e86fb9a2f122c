"""Streams: one call whose tool hands on the items of an iterator, each within the budget.

The reader and the tool take turns, so the source is never ahead of its reader and at most one item is held. While the
reader has the turn, the clock stops.

A plain generator cannot be closed while it is blocked: its reader comes back, and it is closed when it next yields or
is cut. A reader's `send` reaches the source, and its `throw` only closes it.
"""

import threading
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from inspect import isawaitable
from math import inf
from typing import TYPE_CHECKING, Any, Protocol, cast

from msgspec.structs import replace

from unhang.core.ending import Ending
from unhang.core.errors import NotDone
from unhang.core.outcome import Outcome
from unhang.core.policy import Policy
from unhang.core.status import OK, Reason, Status
from unhang.guard.call import Execution
from unhang.guard.driver import Driver
from unhang.guard.endings import value_of
from unhang.runners.context import CallContext
from unhang.runners.function import FunctionWork, StillToAwait
from unhang.runners.work import Work

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

PAUSE_AFTER = 0.1  # A pause goes to the journal, so a reader that is back sooner is only credited with its time.
CLOSING_WAIT = 2.0

_END = object()  # To the reader: the call has its outcome. To the tool: nobody reads any more.
_LEFT = Ending(Status.UNKNOWN, reason=Reason.CANCELLED)


class Submitted(Protocol):
    cancel: Callable[[], None]


class Engine(Protocol):
    driver: Driver

    def submit(
        self,
        tool: str,
        work: Work,
        policy: Policy,
        answer: Callable[[Outcome], object],
        *,
        loop: "AbstractEventLoop | None" = None,
    ) -> Submitted: ...


def open_stream(engine: Engine, tool: str, opener: FunctionWork, policy: Policy, source: Any, *, is_async: bool) -> Any:
    """The call begins when the first item is asked for. With a `source`, `opener` only says what it is a call of."""
    if opener.killable:
        raise TypeError(f'{tool} is a generator, whose items cannot come from a worker. Use isolation="thread".')
    work = _StreamWork(engine.driver, opener, source, is_async)
    policy = replace(
        policy,
        max_budget=policy.stream_budget,
        grace=0.0,  # Nobody could be given the items of a late stream.
        background=None,
        retries=policy.retries if source is None else 0,  # A source that was given cannot be opened again.
        polls=True,  # Loop detection would see only equal calls with no result.
    )
    read = _aread if is_async else _read_observed if policy.mode == "observe" else _read
    return read(work, partial(engine.submit, tool, work, policy, work.turns.end))


# The reader's side


def _read(work: "_StreamWork", submit: Callable[..., Submitted]) -> Generator[Any, Any, Any]:
    turns = work.turns
    turn, work.reader = turns.item, threading.get_ident()
    call = submit()
    try:
        while (item := turn.result()) is not _END:
            try:
                sent = yield item
            except GeneratorExit:
                turns.ask(_END)
                if threading.get_ident() == work.reader:  # The collector closes a forgotten stream on any thread.
                    wait([turns.ended], CLOSING_WAIT)
                return None
            turn = turns.ask(sent)
    except BaseException:
        call.cancel()
        raise
    return work.result()


def _read_observed(work: "_StreamWork", submit: Callable[..., Submitted]) -> Generator[Any, Any, Any]:
    """An observed tool runs on its caller's thread, so here the reader takes the tool's steps itself."""
    work.style, sent = "callback", None
    submit()
    if (started := work.turns.item.result()) is _END:
        return work.result()
    pump, finish, variables = started
    steps = pump.steps()
    while True:
        try:
            item = variables.run(steps.send, sent)
        except StopIteration as end:
            finish(end.value)
            return end.value.value
        except BaseException as error:
            finish(error)
            raise
        pump.pause()
        try:
            sent = yield item
        except BaseException:
            finish(Ending(OK))
            variables.run(steps.close)
            raise


async def _aread(work: "_StreamWork", submit: Callable[..., Submitted]) -> AsyncGenerator[Any, Any]:
    import asyncio

    turns = work.turns
    turn, work.reader = turns.item, threading.get_ident()
    call = submit(loop=asyncio.get_running_loop())
    try:
        while (item := await asyncio.wrap_future(turn)) is not _END:
            try:
                sent = yield item
            except GeneratorExit:
                with suppress(TimeoutError):
                    await asyncio.wait_for(asyncio.wrap_future(turns.ask(_END)), CLOSING_WAIT)
                return
            turn = turns.ask(sent)
    except BaseException:
        call.cancel()
        raise
    work.result()


class _Turns:
    """Passes the turn between the reader and the tool, each of which may be a thread or a task."""

    def __init__(self) -> None:
        self.ended: Future[Outcome] = Future()
        self.item: Future[Any] = Future()
        self._request: Future[Any] = Future()

    def ask(self, sent: object) -> "Future[Any]":
        """For the reader. `sent` is what a generator's `send` passes in, or `_END`."""
        item: Future[Any] = Future()
        self.item = item
        _settle(self._request, sent)
        return self._unless_ended(item)

    def give(self, item: object) -> "Future[Any]":
        request: Future[Any] = Future()
        self._request = request
        _settle(self.item, item)
        return self._unless_ended(request)

    def end(self, outcome: Outcome) -> None:
        self.ended.set_result(outcome)
        _settle(self.item, _END)
        _settle(self._request, _END)

    def _unless_ended(self, turn: "Future[Any]") -> "Future[Any]":
        if self.ended.done():  # The watchdog ended the call before the reader or the tool had made this future.
            _settle(turn, _END)
        return turn


def _settle(future: "Future[Any]", value: object) -> None:
    with suppress(InvalidStateError):
        future.set_result(value)


# The tool's side


class _StreamWork(FunctionWork):
    reader: int | None = None  # Its thread.

    def __init__(self, driver: Driver, opener: FunctionWork, source: Any, is_async: bool) -> None:
        super().__init__(opener.fn, opener.args, opener.kwargs)
        self.style, self.covers, self.turns = "blocking", opener.covers, _Turns()
        self.driver, self.is_exhausted, self._source = driver, False, source
        self.has_async_reader = is_async

    def run(self, context: CallContext) -> Ending:
        if threading.get_ident() == self.reader:
            raise NotDone("A pinned stream cannot be read on its own pinned thread, where it would wait for itself.")
        return _Pump(self, context).run()

    def start(self, context: CallContext, finish: Callable[[Ending], None]) -> None:
        self.turns.give((_Pump(self, context), finish, copy_context()))

    def open(self) -> Any:
        return self.fn(*self.args, **self.kwargs) if self._source is None else self._source

    def result(self) -> Any:
        outcome = self.turns.ended.result()
        if outcome.status is OK and outcome.error is not None:
            raise outcome.error  # A framework's interrupt, say.
        if outcome.status is OK and not self.is_exhausted:
            # It repeats a stream that has run to its end. Those items are gone, and to give none would be untrue.
            repeat_of = outcome.repeat_of or outcome.id
            outcome = replace(outcome, status=Status.REFUSED, reason=Reason.ALREADY_DONE, repeat_of=repeat_of)
        return value_of(outcome)


class _Pump:
    """One try: it takes an item from the source whenever the reader asks."""

    def __init__(self, work: _StreamWork, context: CallContext) -> None:
        assert context._execution is not None
        self._work, self._context = work, context
        self._execution: Execution = context._execution

    def run(self) -> Ending:
        steps, sent = self.steps(), None
        while True:
            try:
                request = self._work.turns.give(steps.send(sent))
            except StopIteration as end:
                return cast(Ending, end.value)
            if not wait([request], self._patience()).done:
                self.pause()
            sent = request.result()

    def steps(self) -> Generator[Any, Any, Ending]:
        source, sent = self._work.open(), None
        if isawaitable(source) or hasattr(source, "__aiter__"):
            if self._work.has_async_reader:
                raise _OnTheLoop(partial(self._arun, source))
            raise TypeError("The source of this stream is async. Read it with guard.astream.")
        close = getattr(source, "close", lambda: None)
        if not isinstance(source, Generator):  # A generator cannot be closed while it runs.
            self._context.on_cancel(close)
        try:
            items = iter(source)
            while sent is not _END:
                try:
                    item = next(items) if sent is None else items.send(sent)
                except StopIteration as end:
                    return self._exhausted(end.value)
                self._before_giving()
                sent = self._resume((yield item))
            return self._closed()
        finally:
            close()

    async def _arun(self, source: Any) -> Ending:
        import asyncio

        source = source if hasattr(source, "__aiter__") else await source
        try:
            items, sent = aiter(source), None
            while sent is not _END:
                try:
                    item = await (anext(items) if sent is None else items.asend(sent))
                except StopAsyncIteration:
                    return self._exhausted(None)
                self._before_giving()
                request = asyncio.wrap_future(self._work.turns.give(item))
                try:
                    if not (await asyncio.wait([request], timeout=self._patience()))[0]:
                        self.pause()
                    sent = self._resume(await request)
                except asyncio.CancelledError:  # After a `break`, the loop may end before it closes the reader.
                    request.cancel()
                    break
            return self._closed()
        finally:
            close = getattr(source, "aclose", None) or getattr(source, "close", None)
            if close and isawaitable(closing := close()):
                await closing

    def _before_giving(self) -> None:
        # A retry would repeat items. If the watchdog has begun one, it has also stopped this try, which we see next.
        for call in self._execution.calls:
            call.forgo_retries()
        if self._context.cancelled:
            raise GeneratorExit
        self._context.progress()
        self._given_at, self._is_paused = time.monotonic(), False

    def _patience(self) -> float:
        return min(PAUSE_AFTER, self._context.remaining() / 10)

    def pause(self) -> None:
        """Not `context.paused()`: a tool that reads the stream must keep its own deadline."""
        self._is_paused = True
        self._work.driver.send(self._execution, self._execution.pause, inf)

    def _resume(self, sent: object) -> Any:
        send, execution = self._work.driver.send, self._execution
        if self._is_paused:
            send(execution, execution.resume)
        send(execution, execution.credit, 0.0 if self._is_paused else time.monotonic() - self._given_at)
        return sent

    def _exhausted(self, value: object) -> Ending:
        if self._context.cancelled:  # A source that was closed under us may just end.
            return _LEFT
        self._work.is_exhausted = True
        return Ending(OK, value)

    def _closed(self) -> Ending:
        """The source stands between two items, and its reader has had them all."""
        record = self._execution.record
        is_half_done = record.call_key and record.identity  # As `ok`, its replay would be told that all was done.
        return _LEFT if is_half_done or self._work.turns.ended.done() else Ending(OK)


class _OnTheLoop(StillToAwait):
    """Moves the pump of an async source to its reader's event loop."""

    def __init__(self, pump: Callable[[], Awaitable[Ending]]) -> None:
        self._pump, self.movable = pump, True

    async def arun(self, context: CallContext) -> Ending:
        return await self._pump()
