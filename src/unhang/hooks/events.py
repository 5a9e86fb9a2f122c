"""One event, as a host sends it."""

import os
from typing import Any

import msgspec
from msgspec import Struct

from unhang.core.problems import UnhangError
from unhang.hooks.hosts import HOSTS, Host, Moment

_ADDED_BY_HOST = ("wait_for_previous",)  # Gemini CLI puts this among every tool's arguments.


class Event(Struct):
    session_id: str
    hook_event_name: str
    cwd: str | None = None
    transcript_path: str | None = None
    permission_mode: str | None = None
    agent_id: str | None = None  # Of a sub-agent.
    prompt: str | None = None
    tool_name: str = ""
    tool_input: Any = None
    tool_use_id: str | None = None
    tool_response: Any = None
    error: Any = None
    is_interrupt: bool | None = None
    mcp_context: Any = None
    host_name: str = ""  # Ours.

    @property
    def host(self) -> Host:
        return HOSTS[self.host_name]

    @property
    def moment(self) -> Moment | None:
        return self.host.events.get(self.hook_event_name)

    @property
    def arguments(self) -> dict[str, Any]:
        given = self.tool_input if isinstance(self.tool_input, dict) else {"input": self.tool_input}
        if self.command is not None:  # Not its description or its timeout, which a model changes when it repeats.
            return {"command": self.command}
        return {name: value for name, value in given.items() if name not in _ADDED_BY_HOST}

    @property
    def command(self) -> str | None:
        is_shell = self.tool_name == self.host.shell and isinstance(self.tool_input, dict)
        command = self.tool_input.get("command") if is_shell else None
        return command if isinstance(command, str) else None

    @property
    def directory(self) -> str:
        below = self.tool_input.get("dir_path") if isinstance(self.tool_input, dict) else None
        return os.path.join(self.cwd or "", below if isinstance(below, str) else "")

    @property
    def is_mcp(self) -> bool:
        return self.tool_name.startswith("mcp_")

    @property
    def is_attended(self) -> bool:
        """False if the host is known to ask nobody."""
        asks = self.permission_mode not in ("bypassPermissions", "dontAsk")
        return asks and os.environ.get("CLAUDE_CODE_SESSION_ATTENDED") != "0"


def read_event(host_name: str, data: bytes) -> Event:
    import json  # It takes a BOM, UTF-16 and half of a surrogate pair, which a host leaves where it cuts an output.

    try:
        event = msgspec.convert(json.loads(data), Event)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise UnhangError(
            f"Its input is not an event of {host_name} ({error}). Only a host is meant to run it."
        ) from None
    event.host_name = host_name
    return event
