"""The real world for one relay: a lock, timers, threads and connections."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from unhang.core.problems import UnhangError
from unhang.core.redaction import describe_error, printable
from unhang.guard import Guard
from unhang.mcp.proxy.guarding import Guarding
from unhang.mcp.proxy.relay import Relay
from unhang.mcp.proxy.settings import Settings
from unhang.mcp.transport import Connect, Failure, Upstream
from unhang.mcp.wire import Invalid, Message
from unhang.runners.watchdog import watchdog
from unhang.system.workers import workers

if TYPE_CHECKING:
    from unhang.alerts import Alert

# Seconds that we wait for a server to end: before the next one starts, and before we exit.
CLOSE_PATIENCE = 10.0

# Takes a message for the host, and the id of the host's request that it belongs to (a reply's own id), or None.
Deliver = Callable[[Message, Any], None]
OpenSession = Callable[[Deliver], "Session"]
_Job = tuple[Callable[..., Any], tuple[Any, ...]]

log = logging.getLogger("unhang")


class Session:
    """One host and its server, and the relay's `World`. Raises `UnhangError` if the server cannot start.

    The guard may hold its lock when it asks for ours. So nothing calls the guard within a step: it uses `afterwards`.
    """

    def __init__(self, guard: Guard, settings: Settings, connect: Connect, deliver: Deliver) -> None:
        self._engine = guard.engine
        self._connect = connect
        self._deliver = deliver
        self._lock = threading.RLock()
        self._stepping = False
        self._steps: deque[_Job] = deque()
        self._jobs: list[_Job] = []
        self._is_closed = False
        self._server_gone = threading.Event()
        self._server_gone.set()
        self.relay = Relay(self, Guarding(guard, settings), settings)
        self.connection: _Connection | None = None
        self._start_server()

    # For the host's side.

    def feed(self, message: Message) -> None:
        """Each request gets exactly one reply, perhaps before this returns, unless the host cancels it."""
        self.step_and_work(self.relay.from_host, message)

    def abandon(self, id: Any) -> None:
        """The host can no longer be reached for this request, but did not cancel it."""
        self.step_and_work(self.relay.abandon, id)

    def close(self) -> None:
        self._is_closed = True
        self.step_and_work(self.relay.close)
        self._server_gone.wait(CLOSE_PATIENCE)

    # For the relay.

    def to_host(self, message: Message, related: Any = None) -> None:
        self._deliver(message, related)

    def connect(self) -> None:
        workers.submit(self._restart_server)

    def disconnect(self, upstream: Upstream) -> None:
        self.connection = None
        gone = self._server_gone

        def close() -> None:
            try:
                upstream.close()
            finally:
                gone.set()

        workers.submit(close)

    def later(self, seconds: float, step: Callable[[], None]) -> "_Timer":
        return _Timer(self, seconds, step)

    def now(self) -> float:
        return time.monotonic()

    def alert(self, *alerts: "Alert") -> None:
        def send() -> None:
            for alert in alerts:
                self._engine.alerter.send(alert)

        self.afterwards(self._engine.in_background, send)

    def afterwards(self, job: Callable[..., object], *args: Any) -> None:
        self._jobs.append((job, args))

    def step(self, step: Callable[..., Any], *args: Any) -> Any:
        result, jobs = self._take_step(step, args)
        if jobs:
            workers.submit(partial(_run_all, jobs))
        return result

    def step_and_work(self, step: Callable[..., Any], *args: Any) -> None:
        """For a thread that reads messages. It does the jobs itself, which is faster and keeps them in order."""
        _run_all(self._take_step(step, args)[1])

    def _take_step(self, step: Callable[..., Any], args: tuple[Any, ...]) -> tuple[Any, list[_Job]]:
        with self._lock:
            if self._stepping:  # A transport may report a failure from inside `send`.
                self._steps.append((step, args))
                return None, []
            self._stepping = True
            try:
                result = _run(step, args)
                while self._steps:
                    _run(*self._steps.popleft())
            finally:
                self._stepping = False
            jobs, self._jobs = self._jobs, []
        return result, jobs

    def _restart_server(self) -> None:
        self._server_gone.wait(CLOSE_PATIENCE)  # The new one may need its port, or its lock file.
        try:
            self._start_server()
        except Exception as error:
            detail = str(error).rstrip(".") if isinstance(error, UnhangError) else describe_error(error)
            self.step_and_work(self.relay.link.lost, detail)

    def _start_server(self) -> None:
        connection = _Connection(self)
        upstream = self._connect(connection)
        upstream.start()
        self.step_and_work(self._adopt, connection, upstream)

    def _adopt(self, connection: "_Connection", upstream: Upstream) -> None:
        self._server_gone = threading.Event()
        connection.adopted.set()
        if self._is_closed:
            self.disconnect(upstream)
            return
        self.connection = connection
        self.relay.link.connected(upstream)


class _Connection:
    """The events of one upstream. Those that come before it is adopted wait; those after it is dropped are ignored."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.adopted = threading.Event()

    def on_message(self, message: Message, related: Any = None) -> None:
        self._pass(self._session.relay.from_server, message, related)

    def on_invalid(self, invalid: Invalid) -> None:
        self._pass(self._session.relay.invalid_from_server, invalid)

    def on_failure(self, failure: Failure) -> None:
        self._pass(self._session.relay.link.failed, failure)

    def on_lost(self, detail: str) -> None:
        self._pass(self._session.relay.link.lost, detail)

    def _pass(self, step: Callable[..., object], *args: Any) -> None:
        if not self.adopted.is_set():  # The server has spoken before the thread that started it could go on.
            self.adopted.wait(CLOSE_PATIENCE)
        self._session.step_and_work(lambda: self._session.connection is self and step(*args))


class _Timer:
    def __init__(self, session: Session, seconds: float, step: Callable[[], None]) -> None:
        self.due = time.monotonic() + seconds
        self._session = session
        self._step: Callable[[], None] | None = step
        watchdog.watch(self)

    def cancel(self) -> None:
        self._step = None
        watchdog.forget(self)

    def on_due(self) -> None:
        watchdog.forget(self)
        self._session.step(self._ring)

    def _ring(self) -> None:
        if self._step:  # It may have been cancelled while the watchdog waited for the lock.
            self._step()


def _run_all(jobs: list[_Job]) -> None:
    for job, args in jobs:
        _run(job, args)


def _run(job: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    """A fault of ours with one message must not end the thread that reads the others."""
    try:
        return job(*args)
    except Exception as error:
        log.error("The proxy met a fault of its own: %s", printable(describe_error(error)))
        return None
