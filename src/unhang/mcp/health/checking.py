"""Starts or reaches a server the way a host would, and times each step. It calls no tool."""

import contextlib
import itertools
import os
import queue
import re
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct

from unhang.config import ServerSettings
from unhang.core.durations import format_duration
from unhang.core.problems import UnhangError
from unhang.core.redaction import describe_error, one_line
from unhang.journal.health import Check, Step, StepName
from unhang.mcp import wire
from unhang.mcp.credentials import Credentials
from unhang.mcp.transport import Failure, Upstream

# A cold `npx` is slow.
HANDSHAKE_SECONDS = 50.0
STEP_SECONDS = 10.0
MAX_AT_ONCE = 8
MAX_PAGES = 100
DETAIL_LIMIT = 400
STDERR_BYTES = 64 * 1024

_CLIENT = {"name": "unhang-health", "version": "1"}
_LEGACY = {"protocolVersion": wire.SESSION_VERSIONS[-1], "capabilities": {}, "clientInfo": _CLIENT}
_MODERN = {wire.VERSION_KEY: wire.STATELESS_VERSION, wire.CAPABILITIES_KEY: {}, wire.CLIENT_KEY: _CLIENT}


class Target(Struct, frozen=True):
    name: str
    settings: ServerSettings
    cwd: str | None = None
    # Its host may hold a login that we lack, so being asked for one is no failure.
    host_signs_in: bool = False
    # The variables in its URL and headers have been replaced, and a secret may well look like one.
    is_expanded: bool = False
    # What its host hands it beside `settings.env`. None is all of our own environment.
    inherited: dict[str, str] | None = None


def check_all(targets: Sequence[Target], timeout: float | None = None) -> list[Check]:
    """`timeout` replaces the time that each step is given."""
    checks: dict[int, Check] = {}
    waiting = list(enumerate(targets))

    def work() -> None:
        with contextlib.suppress(IndexError):
            while True:
                number, target = waiting.pop(0)
                checks[number] = _Checker(target, timeout).run()

    # Daemons, unlike an executor's threads, do not hold up Ctrl-C.
    threads = [threading.Thread(target=work, name="unhang-health", daemon=True) for _ in targets[:MAX_AT_ONCE]]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return [checks[number] for number in range(len(targets))]


class _Failed(Exception):
    pass


class _Refused(_Failed):
    """The server is there, and said no."""


class _Checker:
    """The `UpstreamEvents` of one connection, with one request open at a time."""

    def __init__(self, target: Target, timeout: float | None) -> None:
        self._target = target
        self._timeout = timeout
        self._upstream: Upstream | None = None
        self._ids = itertools.count(1)
        self._awaited: int | None = None
        self._answers: queue.SimpleQueue[wire.Message | _Failed] = queue.SimpleQueue()
        self._allowed = self._deadline = 0.0
        self._modern = False
        self._has_tools = False
        self._stderr = b""
        self._credentials = Credentials()

    def run(self) -> Check:
        work: dict[StepName, Callable[[], str | None]] = {
            "start": self._start,
            "handshake": self._shake_hands,
            "tools": self._count_tools,
            "ping": self._ping,
        }
        steps: list[Step] = []
        try:
            for name, function in work.items():
                steps.append(self._step(name, function))
                if not steps[-1].ok:
                    break
        finally:
            if self._upstream:
                self._upstream.close()
        if self._target.host_signs_in and "answered HTTP 401" in str(steps[-1].detail):
            return Check(self._target.name, True, skipped="it asks for a login, which only its host has")
        return Check(self._target.name, steps[-1].ok, tuple(steps))

    def on_message(self, message: wire.Message, related: Any = None) -> None:
        if message.kind == "response":
            self._answer(message.id, message)
        elif message.kind == "request" and self._upstream:
            declined = wire.error(message.id, wire.METHOD_NOT_FOUND, "This is only a health check.")
            self._upstream.send(wire.response(message.id, {}) if message.method == "ping" else declined)

    def on_invalid(self, invalid: wire.Invalid) -> None:
        if invalid.kind == "response":
            self._answer(invalid.id, _Failed(f"its answer {invalid.problem}"))

    def on_failure(self, failure: Failure) -> None:
        # A stateless server may refuse `initialize` with a bare status.
        self._answer(failure.id, (_Refused if "answered HTTP 400" in failure.detail else _Failed)(failure.detail))

    def on_lost(self, detail: str) -> None:
        self._answers.put(_Failed(detail))

    def _answer(self, id: Any, answer: wire.Message | _Failed) -> None:
        if id is not None and self._awaited in wire.spellings(id):
            self._awaited = None
            self._answers.put(answer)

    def _step(self, name: StepName, function: Callable[[], str | None]) -> Step:
        started = time.monotonic()
        self._allowed = self._timeout or (HANDSHAKE_SECONDS if name == "handshake" else STEP_SECONDS)
        self._deadline = started + self._allowed
        try:
            ok, detail = True, function()
        except (_Failed, UnhangError) as error:
            ok, detail = False, str(error) + self._last_words()
        except Exception as error:  # A watcher must outlive whatever a server does.
            ok, detail = False, describe_error(error)
        detail = detail and one_line(detail, DETAIL_LIMIT, self._credentials.secrets)
        return Step(name, ok, round(time.monotonic() - started, 4), detail)

    def _start(self) -> None:
        settings = self._target.settings
        inherited = self._target.inherited
        env = {**(os.environ if inherited is None else inherited), **settings.env}
        if settings.url:
            from unhang.mcp.http.endpoint import Endpoint
            from unhang.mcp.http.upstream import HttpUpstream

            headers = map(": ".join, settings.headers.items())
            endpoint = Endpoint.parse(settings.url, headers, None if self._target.is_expanded else env)
            self._credentials = Credentials.of_url(endpoint.url, endpoint.headers)
            self._upstream = HttpUpstream(endpoint, self)
        else:
            from unhang.mcp.stdio import StdioUpstream

            self._credentials = Credentials.of_command(settings.command, env)
            self._upstream = StdioUpstream(settings.command, self, env, self._keep_stderr, self._target.cwd)
        self._upstream.start()

    def _shake_hands(self) -> str:
        # The older way first: a stateless server refuses it at once, but an older one may ignore `server/discover`.
        try:
            result = self._ask("initialize", _LEGACY)
        except _Refused as refusal:
            self._modern = True
            try:
                result = self._ask("server/discover")
            except _Refused:
                raise refusal from None
        else:
            self._send(wire.notification("notifications/initialized"))
        self._has_tools = "tools" in wire.member(result, "capabilities")
        version = wire.STATELESS_VERSION if self._modern else result.get("protocolVersion")
        if not isinstance(version, str):
            raise _Failed("its answer names no protocol version")
        return f"protocol {version}"

    def _count_tools(self) -> str:
        if not self._has_tools:
            return "it offers none"
        count = 0
        params: wire.Json = {}
        for _ in range(MAX_PAGES):
            result = self._ask("tools/list", params)
            if not isinstance(result.get("tools"), list):
                raise _Failed("its answer holds no list of tools")
            count += len(result["tools"])
            if not result.get("nextCursor"):
                return "1 tool" if count == 1 else f"{count} tools"
            params = {"cursor": result["nextCursor"]}
        raise _Failed(f"the list goes on past {MAX_PAGES} pages")

    def _ping(self) -> str | None:
        # An error is a sign of life too: some servers have no ping.
        answer = self._exchange("server/discover" if self._modern else "ping", {})
        return None if answer.error is None else "it answers, but with an error"

    def _ask(self, method: str, params: wire.Json | None = None) -> wire.Json:
        answer = self._exchange(method, params or {})
        if answer.error is not None:
            raise _Refused(f"error {answer.error.get('code')}: {answer.error.get('message')}")
        return answer.result

    def _exchange(self, method: str, params: wire.Json) -> wire.Message:
        self._awaited = id = next(self._ids)
        self._send(wire.request(id, method, params | {"_meta": _MODERN} if self._modern else params))
        try:
            answer = self._answers.get(timeout=max(self._deadline - time.monotonic(), 0))
        except queue.Empty:
            raise _Failed(f"no answer in {format_duration(self._allowed)}") from None
        if isinstance(answer, _Failed):
            raise answer
        return answer

    def _send(self, message: wire.Message) -> None:
        assert self._upstream
        self._upstream.send(message)

    def _keep_stderr(self, chunk: bytes) -> None:
        self._stderr = (self._stderr + chunk)[-STDERR_BYTES:]

    def _last_words(self) -> str:
        """The line of stderr that most likely says why. Node ends a crash with a stack and its version."""
        lines = [line.strip() for line in self._stderr.decode(errors="replace").splitlines() if line.strip()]
        telling = [line for line in lines if re.search(r"(?i)^(?!at ).{0,80}error", line)] or lines
        return f". It said: {telling[-1]}" if telling else ""
