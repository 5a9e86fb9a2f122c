"""Where a call's work runs, so that it can be sampled. Every call may build one, so they are cheap."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from msgspec import Struct

if TYPE_CHECKING:
    import asyncio


class ThreadTarget(Struct, frozen=True):
    """A thread of this process."""

    ident: int
    native_id: int


class TaskTarget(Struct, frozen=True):
    """An asyncio task, and the thread that runs its loop."""

    task: asyncio.Task[Any]
    thread: ThreadTarget


class ProcessTarget(Struct, frozen=True):
    """Another process, with its descendants.

    `stack` gives its Python frames as (file, line, function), innermost last, or None. It is called once, after the
    last sample, so it may wake the process without spoiling the evidence. `serves_stdin` marks a server that
    takes requests on stdin: waiting there is then its idle state, and no cause.
    """

    pid: int
    stack: Callable[[], Sequence[tuple[str, int, str]] | None] | None = None
    serves_stdin: bool = False


Target = ThreadTarget | TaskTarget | ProcessTarget
