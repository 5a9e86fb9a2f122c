"""The stub's tools. A tool's docstring is what a model reads."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from unhang.mcp import wire
from unhang.mcp.wire import Json, Message

MAX_NUMBER = 86_400


class Server(Protocol):
    def release(self) -> None: ...
    def freeze(self, seconds: float) -> None: ...


@dataclass
class Call:
    """An open `tools/call`, as its tool sees it."""

    server: Server
    tool: str
    arguments: dict[str, Any]
    progress_token: str | int | None
    send: Callable[[Message], None]
    begin_stream: Callable[[], None]
    cancelled: bool = False
    woken: threading.Event = field(default_factory=threading.Event)

    def progress(self, done: int, total: int) -> None:
        self.begin_stream()
        if self.progress_token is not None and not self.cancelled:
            params = {"progressToken": self.progress_token, "progress": done, "total": total}
            self.send(wire.notification("notifications/progress", params))


@dataclass(frozen=True)
class Tool:
    run: Callable[..., Json | None]
    waits: bool = False
    """It gets a thread of its own. Other tools are done before the next message is looked at."""
    read_only: bool = False
    idempotent: bool = False
    output_schema: Json | None = None

    @property
    def defaults(self) -> dict[str, Any]:
        return self.run.__kwdefaults__ or {}

    def describe(self) -> Json:
        properties = {
            name: {"type": "string" if isinstance(default, str) else "number", "default": default}
            for name, default in self.defaults.items()
        }
        return {
            "name": self.run.__name__,
            "description": self.run.__doc__,
            "inputSchema": {"type": "object", "properties": properties},
            "annotations": {"readOnlyHint": self.read_only, "idempotentHint": self.idempotent},
            **({"outputSchema": self.output_schema} if self.output_schema else {}),
        }

    def problem_with(self, arguments: dict[str, Any]) -> str | None:
        for name, value in arguments.items():
            if name not in self.defaults:
                return f"{self.run.__name__} has no argument {name!r}. It takes: {', '.join(self.defaults) or 'none'}."
            if isinstance(self.defaults[name], str):
                if not isinstance(value, str):
                    return f"{name} must be a string."
            elif not (isinstance(value, int | float) and 0 <= value <= MAX_NUMBER):
                return f"{name} must be a number from 0 to {MAX_NUMBER}."
        return None


def result(text: str, *, error: bool = False) -> Json:
    return {"content": [{"type": "text", "text": text}], "isError": error}


def echo(call: Call, *, text: str = "") -> Json:
    """Answers at once with `text`."""
    return result(text)


def write(call: Call, *, text: str = "") -> Json:
    """Records `text` and answers at once."""
    return result(f"done: {text}")


def fail(call: Call, *, text: str = "it went wrong") -> Json:
    """Records `text`, then answers with it as an error."""
    return result(text, error=True)


def silent(call: Call, *, text: str = "") -> None:
    """Records `text` and never answers."""
    call.woken.wait()


def silent_read(call: Call, *, text: str = "") -> None:
    """Changes nothing and never answers."""
    call.woken.wait()


def stall(call: Call, *, text: str = "") -> None:
    """Records `text`, begins to answer, and goes silent mid-stream."""
    call.progress(1, 2)
    call.woken.wait()


def late(call: Call, *, text: str = "", seconds: float = 60) -> Json:
    """Records `text`, and answers after `seconds` or when `release` is called."""
    call.woken.wait(seconds)
    return {**result(f"done: {text}"), "structuredContent": {"done": text}}


def release(call: Call) -> Json:
    """Makes every open call of `late` answer now."""
    call.server.release()
    return result("released")


def progress(call: Call, *, text: str = "", steps: float = 5, seconds: float = 1) -> Json:
    """Records `text`, then takes `steps` steps of `seconds` each, and reports each one if given a progress token."""
    for step in range(int(steps)):
        call.woken.wait(seconds)
        call.progress(step + 1, int(steps))
    return result(f"done: {text}")


def freeze(call: Call, *, text: str = "", seconds: float = 3600) -> Json:
    """Records `text`, then stops the whole server for `seconds`: not even a ping is answered."""
    call.server.freeze(seconds)
    return result(f"done: {text}")


def crash(call: Call, *, text: str = "") -> None:
    """Records `text`, then ends the server's process without an answer."""
    os._exit(1)


_DONE = {"type": "object", "properties": {"done": {"type": "string"}}, "required": ["done"]}

TOOLS = {
    tool.run.__name__: tool
    for tool in (
        Tool(echo, read_only=True),
        Tool(write),
        Tool(fail),
        Tool(silent, waits=True),
        Tool(silent_read, waits=True, read_only=True),
        Tool(stall, waits=True),
        Tool(late, waits=True, output_schema=_DONE),
        Tool(release, idempotent=True),
        Tool(progress, waits=True),
        Tool(freeze),
        Tool(crash),
    )
}
