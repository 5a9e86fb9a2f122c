"""The main loop of a worker process. Tools run on its main thread, one at a time."""

import contextvars
import os
import pickle
import socket
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from unhang.runners.context import current_context
from unhang.runners.process import stacks
from unhang.runners.process.channel import READY, Channel
from unhang.runners.process.remote import Listener, RemoteContext
from unhang.runners.process.results import dumps_result, received_classes
from unhang.runners.process.surroundings import Surroundings
from unhang.runners.sends import sent_to, watch_sends
from unhang.system import owner

if TYPE_CHECKING:
    import asyncio

Message = tuple[object, ...]


def main() -> None:
    owner.is_worker = True
    main_line, side_line = _connect()
    channel, listener = Channel(main_line), Listener(side_line)
    if sys.platform == "win32":
        listener.start()
    else:
        stacks.answer_signals(side_line)
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(line_buffering=True)  # A kill would lose what was still in the buffer.
    server = Server(channel, listener)
    with suppress(EOFError, OSError), main_line, side_line:  # The caller's process has let us go.
        while True:
            channel.send(*server.serve(*channel.receive()))


def _connect() -> list[socket.socket]:
    if sys.platform == "win32":
        return [socket.fromshare(shared) for shared in pickle.load(sys.stdin.buffer)]
    lines = [socket.socket(fileno=int(number)) for number in sys.argv[1:3]]
    for line in lines:
        # A child of the tool that held these open would hide our crash from the caller.
        line.set_inheritable(False)
        line.setblocking(True)
        os.register_at_fork(after_in_child=line.close)
    return lines


class Server:
    def __init__(self, channel: Channel, listener: Listener) -> None:
        self._channel = channel
        self._listener = listener
        self._wanted = Surroundings.here()
        self._adopted: Surroundings | None = None

    def serve(self, surroundings: Surroundings | None, order: list[str] | bytes) -> Message:
        try:
            if surroundings:
                self._wanted, self._adopted = surroundings, None
            if not (self._adopted and self._adopted.still_hold()):  # The last tool may have changed them, too.
                self._wanted.adopt()
                self._adopted = Surroundings.here()
            if isinstance(order, list):
                for module in order:
                    import_module(module)
                return READY
            fn, args, kwargs, about, classes = pickle.loads(order)
        except BaseException as error:  # Importing the tool's module can raise anything.
            return "unloadable", _text(error)
        for number, kind in classes.items():
            received_classes[kind] = number
        return self._call(lambda: fn(*args, **kwargs), RemoteContext(self._channel, self._listener, *about))

    def _call(self, tool: Callable[[], object], context: RemoteContext) -> Message:
        self._listener.context = context
        try:
            value = contextvars.Context().run(_run, context, tool)
        except BaseException as error:
            return _raised(error, context)
        finally:
            context.close()
            for stream in (sys.stdout, sys.stderr):
                with suppress(AttributeError, OSError, ValueError):  # Missing, broken or closed.
                    stream.flush()
        try:
            return "returned", dumps_result(value)
        except BaseException as error:
            return "unsendable", _text(error)


def _run(context: RemoteContext, tool: Callable[[], Any]) -> object:
    current_context.set(context)
    watch_sends()
    value = tool()
    return _complete(context, value) if hasattr(type(value), "__await__") else value


def _complete(context: RemoteContext, awaitable: Awaitable[object]) -> object:
    import asyncio

    loop = _event_loop()
    task = asyncio.ensure_future(awaitable, loop=loop)
    context.coroutine = awaitable
    context.on_cancel(lambda: loop.call_soon_threadsafe(task.cancel))
    return loop.run_until_complete(task)


@cache
def _event_loop() -> "asyncio.AbstractEventLoop":
    """One for all calls, because a module's async clients are tied to the loop that first used them."""
    import asyncio

    return asyncio.new_event_loop()


def _raised(error: BaseException, context: RemoteContext) -> Message:
    from unhang.core.errors import classify

    trace = error.__traceback__
    while trace and trace.tb_next and trace.tb_frame.f_globals is globals():
        trace = trace.tb_next
    BaseException.with_traceback(error, trace)
    pickled = None
    with suppress(Exception):
        pickled = dumps_result(error)
    return "raised", pickled, _text(error), str(classify(error, (), sent_to(context)))


def _text(error: BaseException) -> str:
    from unhang.core.redaction import describe_error

    return describe_error(error)
